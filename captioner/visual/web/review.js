// The review page. The server holds the state; this shows it, and only once it is on disk.
"use strict";

{
  const caption = find("#caption"), item = find("#item");
  const drafts = new Map(); // captions that were changed and not yet accepted, by row
  let state, photos = new Map(), queue = Promise.resolve(), failures = 0;
  let typedAhead = null; // text, while the key for editing waits its turn behind a save

  const say = (selector, text) => (find(selector).textContent = text);
  const note = (selector, text) => Object.assign(find(selector), { textContent: text, hidden: !text });
  const takeCommands = () => item.focus({ preventScroll: true });
  const quoted = (texts) => texts.map((text) => `“${text}”`).join(", ");
  const count = (number) => number.toLocaleString("en");

  async function ask(path, method, body) {
    const headers = { "X-Review-Key": data.key, "Content-Type": "application/json" };
    let answer;
    try {
      answer = await (await fetch(path, { method, headers, body: JSON.stringify(body) })).json();
    } catch {
      throw new Error("the server did not answer. Is captioner serve still running?");
    }
    if (!("photo" in answer || "index" in answer)) throw new Error(answer.error);
    if (!answer.conflict) return answer;
    show(answer);
    throw new Error(answer.conflict);
  }

  /** Keys that are pressed during a save wait for it. If it fails, they were for another photo. */
  function act(action) {
    const before = failures;
    queue = queue.then(async () => {
      if (failures !== before) return;
      say("#problem", "");
      try {
        await action();
      } catch (error) {
        failures++;
        typedAhead = null;
        say("#saved", "");
        say("#problem", `Not saved: ${error.message}`);
      }
    });
  }

  async function decide(decision, verb) {
    const { index, name } = state;
    const next = await ask(`rows/${index}/decision`, "POST", { ...decision, shown: state.decision });
    drafts.delete(index);
    show(next, `Saved: ${verb} ${name}.`);
  }

  async function visit(index) {
    if (index === null || index < 0 || index >= state.total) return;
    show(await ask(`rows/${index}/visit`, "POST"));
  }

  async function undo() {
    if (!state.canUndo) return;
    const next = await ask(`undo?turn=${state.turn}`, "POST");
    show(next, `Saved: took back the last decision on ${next.name}.`);
  }

  function edit() {
    caption.value += typedAhead ?? "";
    if (typedAhead) changed();
    typedAhead = null;
    caption.focus();
    caption.setSelectionRange(caption.value.length, caption.value.length);
  }

  function pick(rank) {
    if (rank >= state.captions.length) return;
    caption.value = state.captions[rank];
    changed();
    find("#choices").elements[rank].focus({ preventScroll: true });
  }

  function changed() {
    drafts.set(state.index, caption.value);
    markChoice();
  }

  function markChoice() {
    for (const radio of find("#choices").elements) radio.checked = radio.value === caption.value;
  }

  function choice(text, rank) {
    const radio = make("input", { type: "radio", name: "beam", value: text, onclick: () => pick(rank) });
    const key = rank < 9 ? make("kbd", { ariaHidden: "true" }, rank + 1) : "";
    return make("label", {}, radio, make("span", { dir: "auto" }, text), key);
  }

  /** Also fetches the photo that is likely to come next. */
  async function showPhoto({ index, next, name }) {
    const fetched = (i) => photos.get(i) ?? ask(`rows/${i}/photo`, "GET").catch((error) => ({ error }));
    photos = new Map([...new Set([index, next ?? index])].map((i) => [i, fetched(i)]));
    find("#picture").hidden = find("#absent").hidden = true; // never beside another's caption
    const { photo, error } = await photos.get(index);
    if (error) photos.delete(index);
    if (index !== state.index) return;
    if (photo) Object.assign(find("#picture"), { src: photo, alt: `The photo ${name}`, hidden: false });
    else note("#absent", `This photo cannot be shown: ${error.message}`);
  }

  function show(next, saved = "") {
    state = next;
    const { index, total, accepted, rejected, disputed, decision, captions, confidence, rivals, displaced } = state;
    const left = total - accepted - rejected;
    const verdict = decision.caption ? "accepted" : decision.rejected ? "rejected" : "undecided";
    const facts = [`Photo ${count(index + 1)} of ${count(total)}`];
    if (confidence !== null) facts.push(`confidence ${percent(confidence)}`);
    if (state.truncated) facts.push("cut off by the length limit");

    if (document.activeElement.matches("textarea, [type=radio]")) takeCommands();
    caption.value = drafts.get(index) ?? decision.caption ?? captions[0] ?? "";
    find("#choices div").replaceChildren(...captions.map(choice));
    find("#choices").hidden = !captions.some((text) => text !== caption.value);
    markChoice();
    say("#named", state.name);
    say("#facts", facts.join(", "));
    Object.assign(find("#verdict"), { className: verdict, textContent: verdict });
    note("#failure", state.error && `Captioning failed: ${state.error}`);
    note("#rivals", rivals.length ? `Conflict: another program saved ${quoted(rivals)} for this photo. Decide it again to settle that.` : "");
    note("#displaced", displaced.length ? `Conflict: this is no longer the picture for which you accepted ${quoted(displaced)}.` : "");
    say("#notices", state.notices.join(". "));
    const conflicts = disputed ? `, ${count(disputed)} in conflict` : "";
    say("#counts", `${count(accepted)} accepted, ${count(rejected)} rejected, ${count(left)} left${conflicts}`);
    Object.assign(find("#progress"), { max: total, value: total - left });
    find("#done").hidden = Boolean(left || disputed);
    find("#delivery").hidden = !accepted;
    say("#saved", saved);
    say("#spoken", left || disputed ? `${facts.join(", ")}, ${verdict}: ${caption.value}` : "Every photo is decided.");
    find("#jump").max = total;
    const idle = { back: !index, skip: index + 1 === total, undo: !state.canUndo, onward: state.next === null };
    for (const [id, off] of Object.entries(idle)) find(`#${id}`).setAttribute("aria-disabled", off);
    find("#frame").scrollIntoView({ block: "nearest" });
    showPhoto(state);
  }

  const actions = {
    accept: () => decide({ caption: caption.value }, "accepted"),
    reject: () => decide({ rejected: true }, "rejected"),
    back: () => visit(state.index - 1),
    skip: () => visit(state.index + 1),
    onward: () => visit(state.next),
    undo,
    edit,
  };
  const { accept, reject, back, skip, onward } = actions;
  const keys = { Enter: accept, ArrowLeft: back, ArrowRight: skip };
  const letters = { a: accept, e: edit, r: reject, s: skip, n: onward, u: undo };
  for (let rank = 0; rank < 9; rank++) letters[rank + 1] = () => pick(rank);

  function actionFor({ key, target }) {
    if (target === caption) return key === "Enter" && accept;
    if (target.matches("#jump") || (key === "Enter" && target.matches("button"))) return null;
    return keys[key] ?? (find("#letters").checked && letters[key.toLowerCase()]);
  }

  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.key === "Escape") return takeCommands();
    if (typedAhead !== null && event.key.length === 1) {
      typedAhead += event.key;
      return event.preventDefault();
    }
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    if (event.repeat) return; // a key that is held down must not decide unseen photos
    if (action === edit) typedAhead = "";
    if (event.target === caption) takeCommands();
    act(action);
  };

  for (const [id, action] of Object.entries(actions)) {
    find(`#${id}`).onclick = (event) => {
      if (event.detail) takeCommands(); // after a click, Enter still accepts
      act(action);
    };
  }
  find("form").onsubmit = (event) => {
    event.preventDefault();
    const index = find("#jump").valueAsNumber - 1;
    item.focus();
    act(() => visit(index));
  };
  caption.oninput = changed;

  document.title = `Review ${data.file}`;
  say("#source", data.file);
  say("#result", data.result);
  say("#deliver", data.deliver);
  show(data.state);
}

// The review page. The server holds the decisions, and this shows one only once it is on disk.
// An edit that is not yet accepted is a draft, which the browser keeps.
"use strict";

{
  const REST_MS = 400; // a second tap within this time was not meant for the next photo
  const PICTURES = 300; // that are held at once
  const FILTERS = {
    undecided: "Undecided",
    accepted: "Accepted",
    edited: "Edited",
    rejected: "Rejected",
    unsaved: "Unsaved edits",
    conflict: "In conflict",
  };
  const drafts = new Kept("review drafts", draw), settings = new Kept("review settings");
  const pictures = new Map();
  let state = data.state, rows = [], listedAt = null; // the turn that `rows` are true of
  let queue = Promise.resolve(), failures = 0, resting = false;

  const draftKey = ({ name }) => `${data.result}\n${name}`;
  const draftOf = (row) => drafts.get(draftKey(row));
  const takeKeys = () => find("#sheet").focus({ preventScroll: true });
  const quoted = (texts) => texts.map((text) => `“${text}”`).join(", ");
  const isFinished = ({ next }) => next === null;

  function keepDraft(row, draft) {
    if (draft.text === undefined && !draft.earlier?.length) drafts.delete(draftKey(row));
    else drafts.set(draftKey(row), draft);
  }

  async function request(path, method = "GET", body) {
    const headers = { "X-Review-Key": data.key, "Content-Type": "application/json" };
    let response, answer;
    try {
      response = await fetch(path, { method, headers, body: JSON.stringify(body) });
      answer = await response.json();
    } catch {
      throw new Error("the server did not answer. Is captioner serve still running?");
    }
    if (answer.conflict) await arrive(answer);
    if (!response.ok) throw new Error(answer.conflict ?? answer.error);
    return answer;
  }

  /** Keys that are pressed during a save wait for it. If it fails, they were for another photo. */
  function inTurn(action) {
    const before = failures;
    return (queue = queue.then(async () => {
      if (failures !== before) return;
      say(find("#problem"), "");
      try {
        await action();
      } catch (error) {
        failures++;
        say(find("#saved"), "");
        say(find("#problem"), `Not saved: ${error.message}`);
      }
    }));
  }

  function rest(now) {
    resting = now;
    find("#accept").ariaDisabled = find("#reject").ariaDisabled = now;
  }

  /** Nothing more is decided until the next photo has been on the screen for a moment. */
  function deciding(action) {
    if (resting) return;
    rest(true);
    takeKeys();
    inTurn(action).then(() => setTimeout(rest, REST_MS, false));
  }

  async function decide(rejected) {
    const row = state, text = editor.field.value;
    const keepsToList = list.isNarrowed() || isFinished(row), onward = list.beside(1);
    const change = rejected ? { rejected } : { caption: text };
    if (keepsToList) change.onward = onward ?? row.index;
    const next = await request(`rows/${row.index}/decision`, "POST", { ...change, shown: row.decision });
    if (rejected) editor.setAside();
    const draft = draftOf(row);
    if (rejected || draft?.text === text) keepDraft(row, { earlier: draft?.earlier });
    rows[row.index] = next.decided;
    const end = keepsToList && onward === undefined ? " That was the last in the list." : "";
    await arrive(next, 1, `Saved: ${rejected ? "rejected" : "accepted"} ${row.name}.${end}`);
    if (isFinished(next) && !isFinished(row)) Object.assign(find("#done"), { open: true }).focus();
  }

  async function undo() {
    if (!state.canUndo) return;
    const next = await request(`undo?turn=${state.turn}`, "POST");
    // The caption that was taken back returns to the field, unless another has a better claim.
    const text = next.decision.caption || next.undone === next.summary.text ? null : next.undone;
    keepDraft(next, { text: text ?? undefined, ...draftOf(next) });
    await arrive(next, 1, `Saved: took back the last decision on ${next.name}.`);
  }

  async function visit(index) {
    const next = await request(`rows/${index}/visit`, "POST");
    if (find("#done").matches(":focus-within")) takeKeys();
    find("#done").open = false; // it makes way for a second look at the photos
    await arrive(next);
  }

  /** `turns` is how many changes this page has just made. With any more, the list is out of date. */
  async function arrive(next, turns = 0, saved = "") {
    const isListed = listedAt !== null && listedAt + turns === next.turn;
    state = next;
    if (isListed) [rows[next.index], listedAt] = [next.summary, next.turn];
    draw();
    announce(saved);
    showPicture(next);
    if (isListed) return;
    ({ rows, turn: listedAt } = await request("rows"));
    draw();
    prefetch();
  }

  function picture(path) {
    const failed = (error) => ({ error });
    if (!pictures.has(path)) pictures.set(path, request(path).catch(failed));
    if (pictures.size > PICTURES) pictures.delete(pictures.keys().next().value);
    return pictures.get(path);
  }

  function prefetch() {
    const likely = list.isNarrowed() ? list.beside(1) : (state.next ?? list.beside(1));
    if (likely !== undefined && likely !== state.index) picture(`rows/${likely}/photo`);
  }

  async function showPicture({ index, name }) {
    find("#picture").hidden = find("#absent").hidden = true; // never beside another's caption
    const path = `rows/${index}/photo`, fetched = picture(path);
    pictures.delete(path); // the file may have changed by the next visit
    prefetch();
    const { photo, error } = await fetched;
    if (index !== state.index) return;
    if (photo) Object.assign(find("#picture"), { src: photo, alt: `The photo ${name}`, hidden: false });
    else Object.assign(find("#absent"), { textContent: `This photo cannot be shown: ${error.message}`, hidden: false });
  }

  /** As the list shows it, with any draft. */
  function drafted(row) {
    const text = draftOf(row)?.text ?? row.text;
    return text === row.text ? row : { ...row, text, marks: [...row.marks, "unsaved"] };
  }

  function announce(saved) {
    const { name, summary, notices } = state;
    say(find("#saved"), saved);
    say(find("#spoken"), `${name}, ${drafted(summary).marks.join(", ")}: ${editor.field.value}`);
    say(find("#notices"), notices.join(". "));
    scrollTo(0, Math.min(scrollY, find("nav").offsetTop)); // so that all of the photo is in sight
  }

  function draw() {
    const { summary, captions, confidence, earlier, rivals, displaced, error } = state;
    const from = (source) => (text) => ({ text, from: source });
    const offers = [...captions.map(from()), ...earlier.map(from("yours")), ...rivals.map(from("in conflict"))];
    editor.show(summary.text, offers, draftOf(state));
    const { marks } = drafted(summary), isUnsaved = marks.includes("unsaved");
    editor.field.classList.toggle("unsaved", isUnsaved);
    find("#marks").replaceChildren(...(isUnsaved ? ["unsaved"] : marks).map(badge));
    say(find("#name"), state.name);
    const facts = [confidence !== null && `confidence ${percent(confidence)}`, state.truncated && "cut short"];
    say(find("#facts"), facts.filter(Boolean).join(", "));
    say(find("#warnings"), [
      error && `Captioning failed: ${error}`,
      rivals.length && `Conflict: another program saved ${quoted(rivals)} for this photo. Decide it again to settle that.`,
      displaced.length && `Conflict: this is no longer the picture for which you accepted ${quoted(displaced)}.`,
    ].filter(Boolean).join(" "));
    find("#undo").ariaDisabled = !state.canUndo;
    find("#onward").ariaDisabled = isFinished(state);
    drawProgress();
  }

  function drawProgress() {
    const { total, accepted, rejected, disputed } = state, left = total - accepted - rejected;
    const listed = rows.map(drafted), unsaved = listed.filter(({ marks }) => marks.includes("unsaved")).length;
    const counts = Object.entries({ left, accepted, rejected, unsaved, "in conflict": disputed });
    const told = counts.filter(([, count], i) => count || !i);
    say(find("#counts"), told.map(([what, count]) => `${counted(count)}\u00a0${what}`).join(", "));
    Object.assign(find("#progress"), { max: total, value: total - left });
    find("#done").hidden = !isFinished(state);
    find("#delivery").hidden = !accepted;
    say(find("#loose"), unsaved ? `Unsaved edits are not in the result. The filter lists them, ${counted(unsaved)} in all.` : "");
    list.show(listed, state.index);
    offerToSave(rows.filter(({ marks }) => marks.includes("accepted")));
  }

  const actions = {
    accept: () => deciding(() => decide(false)),
    reject: () => deciding(() => decide(true)),
    undo: () => inTurn(undo),
    onward: () => inTurn(() => isFinished(state) || visit(state.next)),
  };
  const list = photoList({
    filters: FILTERS,
    open: visit,
    picture: async (index) => (await picture(`rows/${index}/photo?small=true`)).photo,
    forms: request,
    inTurn,
  });
  const editor = captionEditor({
    change(draft) {
      keepDraft(state, draft);
      say(find("#saved"), "");
      draw();
    },
    submit: actions.accept,
    step: list.step,
  });
  const offerToSave = savesCaptions(find("#save-all"), baseName(data.result).replace(/reviewed\.csv$/, "accepted.csv"));
  reviewKeys({ ...actions, step: list.step }, editor, inTurn);

  for (const [id, action] of Object.entries(actions)) find(`#${id}`).onclick = action;
  find("#undo").onclick = ({ detail }) => detail < 2 && actions.undo(); // a double tap undoes once
  // After a click on a button, Enter still accepts.
  find("#work").onclick = ({ detail, target }) => detail && target.closest("nav button, #undo") && takeKeys();
  find("#letters").checked = settings.get("letters") ?? false;
  find("#letters").onchange = ({ target }) => settings.set("letters", target.checked);
  find("#forget").onclick = () => {
    if (drafts.size && !confirm("Clear the edits that you have not accepted, in every review at this address?")) return;
    drafts.clear();
    settings.clear();
    find("#letters").checked = false;
    draw();
  };
  copies(find("#copy-command"), () => data.deliver);

  document.title = `Review ${data.file}`;
  for (const place of document.querySelectorAll(".result")) say(place, data.result);
  say(find("#deliver"), data.deliver);
  takeKeys();
  inTurn(() => arrive(state));
}

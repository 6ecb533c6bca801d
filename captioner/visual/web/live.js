// The server's page: a caption for each photo of the album, and each chosen model's card for one.
// Events change the album and `current`, and `update` makes the page and the requests follow.
"use strict";

{
  const BEAMS = 3;
  const FILTERS = { edited: "Edited", steered: "Steered", failed: "Failed" };
  const album = new Album(update), answers = new Answers(album), settings = new Kept("live settings");
  const manner = find("#manner"), steer = find("#steer");
  const inputs = (form) => [...form.querySelectorAll("[name]")];
  let current = null; // the id of the photo that is shown
  let followed; // the caption whose words its cards show, if not each model's best
  let arrivals = []; // the photos that came last, of which the first good one will be shown
  let asking = false;

  const models = data.models.map((model, i) => {
    const box = make("input", { type: "checkbox", name: `model ${model.name}`, defaultChecked: i < 2 });
    find("#checkpoints").append(make("label", { className: "chip" }, box, model.name));
    return { ...model, box, slot: find("#cards").appendChild(make("div")) };
  });
  const ticked = () => models.filter(({ box }) => box.checked);
  const noteOf = (id = current) => album.notes.get(id);

  // What is asked

  function query({ name, styles }, options) {
    const { style, neutral } = manner.elements;
    const all = { checkpoint: name, style: styles.indexOf(style.value) > 0 && style.value, neutral: neutral.checked, ...options };
    return `${new URLSearchParams(Object.entries(all).filter(([, value]) => value))}`;
  }

  function writing(id, model) {
    const { steering, region } = noteOf(id);
    return query(model, { top: BEAMS, sentence: manner.elements.sentence.checked, ...steering, region });
  }

  const written = (id, model) => answers.get(id, writing(id, model));

  /** A model's card is of its own captions, unless the one that is followed is not among them. */
  function showing(model) {
    const isOwn = !followed?.trim() || written(current, model)?.beams?.some(({ text }) => text === followed);
    return isOwn ? writing(current, model) : query(model, { text: followed });
  }

  /** The photos and queries that are wanted, the ones being waited for first. */
  function* wanted() {
    if (current) for (const model of ticked()) yield* [[current, writing(current, model)], [current, showing(model)]];
    for (const id of [...arrivals, ...album.ids]) for (const model of ticked()) yield [id, writing(id, model)];
  }

  /** One request at a time, so that however fast a user is, they never fill the server's queue. */
  async function update() {
    arrivals = arrivals.filter(noteOf);
    const arrived = arrivals.find((id) => answers.pictured(id));
    if (arrived) return select(arrived);
    if (!noteOf() && (current || album.notes.size)) return select(album.ids[0]);
    draw();
    if (asking) return;
    for (const [id, asked] of wanted()) {
      if (answers.get(id, asked)) continue;
      asking = true;
      const entry = await answers.fetch(id, asked);
      asking = false;
      if (entry?.badFile && !answers.pictured(id) && !noteOf(id).draft) remove(id, entry.error);
      return void update();
    }
  }

  /** Whatever stopped one request has probably stopped the others, so all are asked again. */
  function retry() {
    answers.prune();
    update();
  }

  // What the user does

  function take(found) {
    find("#refused").replaceChildren();
    const fitting = found.filter(([{ size }, path]) =>
      size <= data.maxBytes || refuse(`${path}: larger than the limit of ${data.maxBytes / 1e6} MB`));
    arrivals = fitting.map((each) => album.add(...each)).filter(Boolean);
    const left = fitting.length - arrivals.length;
    if (left) refuse(`This page holds ${counted(data.maxPhotos)} photos, so ${counted(left)} more did not fit.`);
    if (!found.length) refuse("That folder has no photos.");
    if (!current) arrivals = [];
    retry();
  }

  const refuse = (message) => find("#refused").append(make("p", { className: "error" }, message));

  function select(id = null) {
    [current, arrivals, followed] = [id, [], noteOf(id)?.draft?.text];
    id ? settings.set("current", id) : settings.delete("current");
    const { steering, typing = steering } = noteOf() ?? {};
    for (const input of inputs(steer)) input.value = typing?.[input.name] ?? "";
    for (const model of models) show(model, null);
    mark(false);
    update();
  }

  function remove(id, reason) {
    const { ids } = album, place = ids.indexOf(id);
    if (reason) refuse(reason);
    album.remove(id);
    if (id === current) select(ids[place + 1] ?? ids[place - 1]);
  }

  /** A caption that was only picked gives way to the new ones. One that was typed never does. */
  function demand(id, changes) {
    const { draft } = noteOf(id), isPicked = offers(id).some(({ text }) => text === draft?.text);
    album.change(id, { ...changes, ...(isPicked && { draft: { earlier: draft.earlier } }) });
    followed = undefined;
  }

  function steerPhotos(ids) {
    for (const id of ids) demand(id, { steering: typedSteering(), typing: undefined });
    retry();
  }

  const typedSteering = () =>
    Object.fromEntries(inputs(steer).map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value));

  function setRegion(region) {
    demand(current, { region });
    mark(false);
    retry();
  }

  /** A finger scrolls the page, unless it has been asked to mark a region. */
  function mark(wanted) {
    find("#cards").classList.toggle("marking", wanted);
    find("#region").ariaPressed = wanted;
    find("#how").hidden = !wanted;
  }

  function follow() {
    followed = editor.field.value;
    retry();
  }

  // What is shown

  const offers = (id) => ticked().flatMap((model) =>
    (written(id, model)?.beams ?? []).map(({ text }) => ({ text, from: ticked().length > 1 ? model.name : "" })));

  /** Its `text` is what is copied and saved. */
  function rowOf(id) {
    const { name, draft, steering, region } = noteOf(id), entry = ticked()[0] && written(id, ticked()[0]);
    const marks = { edited: draft?.text !== undefined, steered: region || Object.keys(steering).length, failed: entry?.error };
    const best = entry?.beams?.[0].text ?? "";
    return { name, best, text: draft?.text ?? best, isReady: Boolean(entry), marks: Object.keys(FILTERS).filter((key) => marks[key]) };
  }

  function draw() {
    const { ids } = album, rows = ids.map(rowOf), ready = rows.filter(({ isReady }) => isReady).length;
    document.body.classList.toggle("empty", !current);
    const all = `${counted(rows.length)} photo${rows.length === 1 ? "" : "s"}`;
    say(find("#counts"), !current ? "" : ready < rows.length ? `Captioned ${counted(ready)} of ${all}` : all);
    Object.assign(find("#progress"), { max: rows.length, value: ready, hidden: ready === rows.length });
    list.show(rows, ids.indexOf(current));
    offerToSave(rows);
    if (current) drawPhoto(rows[ids.indexOf(current)]);
    else editor.show("", []);
  }

  function drawPhoto({ name, best, marks, isReady }) {
    const { draft, region } = noteOf();
    say(find("#name"), name);
    editor.show(best, offers(current), draft);
    editor.field.placeholder = !ticked().length ? "Choose a model." : isReady ? "" : "Looking…";
    find("#marks").replaceChildren(...marks.map(badge));
    find("#whole").hidden = !region;
    find("#sheet").classList.toggle("several", ticked().length > 1);

    const entries = models.map((model) => model.box.checked && answers.get(current, showing(model)));
    models.forEach((model, i) => show(model, entries[i]?.beams ? entries[i] : model.box.checked && model.entry));
    find("#cards").ariaBusy = entries.includes(undefined);
    const failures = [...entries, ...ticked().map((model) => written(current, model))].map((entry) => entry?.error);
    drawProblem([...new Set(failures)].filter(Boolean).join(" "));
    const said = models.flatMap((model, i) => (entries[i]?.beams ? `${model.name}: ${entries[i].beams[0].text}` : []));
    say(find("#status"), entries.includes(undefined) ? `Looking at ${name}…` : [name, ...said].join(". "));
  }

  function drawProblem(error) {
    if (error === (find("#problems .error")?.textContent ?? "")) return;
    find("#problems").replaceChildren(error && card({ error }));
    find("#problems .card")?.append(actionButton("Retry", retry));
  }

  /** A card stays until there is another, so that neither a wait nor an error takes it away. */
  function show(model, entry) {
    const { slot, name } = model, keyboardOnPhoto = find(".photo:focus-visible", slot);
    if (entry !== model.entry) {
      slot.replaceChildren(...(entry ? [card(entry, name)] : []));
      if (entry) choosesRegion(find(".photo", slot), entry.grid, setRegion);
      if (keyboardOnPhoto) find(".photo", slot)?.focus({ preventScroll: true });
    }
    model.entry = entry;
    slot.firstChild?.showText(followed);
  }

  const list = photoList({
    filters: FILTERS,
    open: (index) => select(album.ids[index]),
    picture: (index) => answers.pictured(album.ids[index])?.photo,
    forms: async (path) => (await fetch(path)).json(),
  });
  const editor = captionEditor({
    change(draft, picked) {
      album.change(current, { draft });
      arrivals = [];
      if (picked) followed = draft.text;
      update();
    },
    submit: follow,
    step: list.step,
  });
  const offerToSave = savesCaptions(find("#save-all"), "captions.csv");
  const caption = () => oneLine(editor.field.value);

  copies(find("#copy"), caption);
  find("#save").onclick = () => download(new Blob([`${caption()}\n`], { type: "text/plain" }), noteOf().name, ".txt");
  find("#follow").onclick = () => {
    follow();
    find(".words")?.scrollIntoView({ block: "nearest" });
  };
  find("#whole").onclick = () => {
    setRegion(undefined);
    find("#region").focus();
  };
  find("#region").onclick = ({ detail, target }) => {
    mark(target.ariaPressed !== "true");
    if (!detail) find(".photo")?.focus(); // from the keyboard
  };
  steer.oninput = () => {
    album.change(current, { typing: typedSteering() });
    arrivals = [];
  };
  steer.onsubmit = (event) => {
    event.preventDefault();
    steerPhotos([current]);
  };
  find("#steer-all").onclick = () => {
    const hasOwn = (id) => id !== current && Object.keys(noteOf(id).steering).length;
    if (!steer.reportValidity()) return;
    if (!album.ids.some(hasOwn) || confirm("Replace the steering that other photos have?")) steerPhotos(album.ids);
  };
  find("#remove").onclick = () => {
    if (noteOf().draft && !confirm("Remove this photo, and the caption that you gave it?")) return;
    remove(current);
  };
  find("#forget").onclick = () => {
    if (album.notes.size && !confirm("Clear all the photos and captions from this browser? Your files stay.")) return;
    album.clear();
    settings.clear();
    manner.reset();
    find("#refused").replaceChildren();
    select();
    retry();
  };

  const styles = [...new Set(models.flatMap((model) => model.styles))];
  manner.elements.style.append(...styles.map((value) => make("option", { value }, `Style: ${value}`)));
  manner.elements.style.hidden = styles.length < 2;
  find("#checkpoints").hidden = models.length < 2;
  manner.onchange = ({ target }) => {
    settings.set(target.name, target.type === "checkbox" ? target.checked : target.value);
    retry();
  };
  for (const input of inputs(manner).filter(({ name }) => settings.has(name))) {
    if (input.type === "checkbox") input.checked = settings.get(input.name);
    else input.selectedIndex = Math.max(0, styles.indexOf(settings.get(input.name)));
  }
  if (!ticked().length) models[0].box.checked = true;
  window.onfocus = retry; // the server, or another tab, may have mended things meanwhile
  takesPhotos(take);
  select(settings.get("current"));
}

// The server's page: each chosen model's card for the photos that were dropped, pasted or picked.
// Events change `photos` and `current`, and `update` makes the page and the requests follow.
"use strict";

const MAX_PHOTOS = 200, BEAMS = 3;
const REGION_HINT = "To caption a region, drag a rectangle on the photo, or press Enter on two corners.";
const fields = [...document.querySelectorAll("form input")], steeringFields = fields.slice(1);
const photos = new Set();
let current; // the photo that is shown
let arrivals = []; // the photos that came last, of which the first good one will be shown
let asking = false;

const models = data.checkpoints.map((name, i) => {
  const box = make("input", { type: "checkbox", checked: i < 2, onchange: update });
  if (data.checkpoints.length > 1) find("#checkpoints").append(make("label", {}, box, name));
  return { name, box, slot: find("#cards").appendChild(make("div")) };
});
const ticked = () => models.filter(({ box }) => box.checked);

function steering() {
  const valuesOf = ({ value, dataset }) => ("list" in dataset ? value.split(/[,，、]/) : [value]);
  return steeringFields
    .flatMap((field) => valuesOf(field).map((value) => [field.name, value.trim()]))
    .filter(([, value]) => value);
}

function addPhoto(file) {
  const photo = {
    file,
    typed: ["", ...steeringFields.map((field) => field.value)], // what is in each of the fields
    text: "",
    steering: steering(),
    region: null,
    answers: new Map(), // by query, so nothing is asked twice and a card keeps its state
    cards: new Map(), // each model's last good one, which an error does not take away
    thumbnail: actionButton(file.name, () => select(photo)),
  };
  photos.add(photo);
  find("#photos").append(photo.thumbnail);
  return photo;
}

function queryFor(photo, model) {
  const region = photo.region ? [["region", photo.region]] : [];
  const own = [["top", BEAMS], ...photo.steering, ...region];
  const options = photo.text ? [["text", photo.text]] : own;
  return `${new URLSearchParams([["checkpoint", model.name], ...options])}`;
}

/** The next photo and query that have no answer, the ones being waited for first. */
function unanswered() {
  return [...(current ? [current] : []), ...arrivals, ...photos]
    .flatMap((photo) => ticked().map((model) => [photo, queryFor(photo, model)]))
    .find(([photo, query]) => !photo.answers.has(query));
}

/** One request at a time, so that however fast a user is, they never fill the server's queue. */
async function update() {
  const next = unanswered();
  draw(next?.[0]);
  if (asking || !next) return;
  const [photo, query] = next;
  asking = true;
  receive(photo, query, await ask(photo.file, query));
  asking = false;
  update();
}

function receive(photo, query, entry) {
  const pictured = find("img", photo.thumbnail);
  if (entry.badFile && !pictured) return discard(photo, entry.error);
  photo.answers.set(query, { entry });
  if (entry.photo && !pictured) {
    photo.thumbnail.replaceChildren(make("img", { src: entry.photo, alt: entry.name }));
  }
  if (arrivals.includes(photo)) select(photo);
}

function discard(photo, message) {
  photos.delete(photo);
  photo.thumbnail.remove();
  arrivals = arrivals.filter((other) => other !== photo);
  refuse(message);
  if (photo === current) select([...photos].at(-1));
}

const refuse = (message) => find("#refused").append(make("p", { className: "error" }, message));

function select(photo) {
  current = photo;
  arrivals = [];
  fields.forEach((field, i) => (field.value = photo?.typed[i] ?? ""));
  update();
}

/** `busy` is the photo that is being asked about, if any is. */
function draw(busy) {
  find("main").classList.toggle("begun", Boolean(current));
  find("#name").textContent = current?.file.name ?? "";
  find("#steered").hidden = !current?.steering.length || Boolean(current.text);
  const region = !current?.text && current?.region;
  find("#region button").ariaPressed = !region;
  find("#region p").textContent = region ? `Region ${region}. Drag again for another.` : REGION_HINT;
  find("#photos").hidden = photos.size < 2;
  for (const photo of photos) photo.thumbnail.ariaPressed = photo === current;
  const said = models.map(drawModel).filter(Boolean).join(". ");
  const idle = ticked().length ? said && `${current.file.name}. ${said}` : "Choose a model above.";
  const status = find("#status"), message = busy ? `Looking at ${busy.file.name}…` : idle;
  status.classList.toggle("unseen", Boolean(said && !busy)); // the cards show the same
  if (status.textContent !== message) status.textContent = message;
  find("#cards").ariaBusy = Boolean(busy) && busy === current;
}

/** Returns what a screen reader should say of the model's caption. */
function drawModel(model) {
  const { name, box, slot } = model, wanted = current && box.checked;
  const query = wanted && queryFor(current, model), answer = wanted && current.answers.get(query);
  const { error, beams } = answer?.entry ?? {};
  if (error) answer.element ??= problem(answer.entry);
  if (beams) current.cards.set(name, (answer.element ??= liveCard(answer.entry, name)));
  const parts = [error && answer.element, wanted && current.cards.get(name)].filter(Boolean);
  const keyboardOnPhoto = find(".photo:focus-visible", slot);
  // Putting back what is already there would take away its focus and its scrolling.
  for (const child of [...slot.children]) if (!parts.includes(child)) child.remove();
  const fresh = parts.filter((part) => !part.isConnected);
  slot.prepend(...fresh);
  for (const part of fresh) part.redraw?.(); // `shown` may have changed while it was away
  if (keyboardOnPhoto) find(".photo", slot)?.focus({ preventScroll: true });
  return beams && `${name}: ${beams[0].text}`;
}

function liveCard(entry, name) {
  const element = card(entry, name, cardActions);
  choosesRegion(find(".photo", element), entry.grid, setRegion);
  return element;
}

/** A typed caption is of the whole photo, so it gives way to a region, and stays in its field. */
function setRegion(region) {
  Object.assign(current, { region }, region && { text: "" });
  retry();
}

function problem(entry) {
  const element = card(entry);
  element.append(actionButton("Retry", retry));
  return element;
}

/** Whatever stopped one request has probably stopped the others, so all are asked again. */
function retry() {
  for (const { answers } of photos) {
    for (const [query, { entry }] of answers) if (entry.error) answers.delete(query);
  }
  update();
}

function cardActions(text) {
  function edit() {
    current.typed[0] = find("#text").value = text();
    find("#text").focus();
  }
  function save() {
    download(new Blob([`${text()}\n`], { type: "text/plain" }), current.file.name, ".txt");
  }
  return [actionButton("Save text", save), actionButton("Edit", edit)];
}

function take(files, folders = []) {
  find("#refused").replaceChildren();
  for (const { name } of folders) refuse(`${name}: is a folder. Drop the photos in it.`);
  const left = files.splice(MAX_PHOTOS - photos.size).length;
  if (left) refuse(`This page holds ${MAX_PHOTOS} photos, so ${left} more did not fit.`);
  arrivals = files.map(addPhoto);
  update();
}

function takeCarried(event, { items }) {
  const carried = [...items].filter(({ kind }) => kind === "file");
  if (!carried.length) return; // text, which goes where it would have gone
  event.preventDefault();
  const folders = carried.filter((item) => item.webkitGetAsEntry()?.isDirectory);
  const files = carried.filter((item) => !folders.includes(item));
  take(files.map((item) => item.getAsFile()), folders.map((item) => item.webkitGetAsEntry()));
}

/** Makes a form change the photo that is shown. */
function onSubmit(form, changes) {
  form.oninput = () => (current.typed = fields.map((field) => field.value));
  form.onsubmit = (event) => {
    event.preventDefault();
    Object.assign(current, changes());
    retry();
  };
}

onSubmit(find("#own"), () => ({ text: find("#text").value.trim() }));
onSubmit(find("#steer"), () => ({ text: "", steering: steering() }));
find("#text").oninput = (event) => event.target.value || find("#own").requestSubmit();
find("#region button").onclick = () => setRegion(null);
find("#file").onchange = ({ target }) => {
  take([...target.files]);
  target.value = ""; // so that the same file can be chosen again
};
find("#sample").onclick = () => {
  const bytes = Uint8Array.from(atob(data.sample.split(",")[1]), (byte) => byte.charCodeAt(0));
  take([new File([bytes], "sample.webp")]);
};
document.onpaste = (event) => takeCarried(event, event.clipboardData);
document.ondragover = (event) => {
  event.preventDefault();
  find("#drop").classList.add("over");
};
document.ondragleave = () => find("#drop").classList.remove("over");
document.ondrop = (event) => {
  find("#drop").classList.remove("over");
  takeCarried(event, event.dataTransfer);
};

// The server's page: each chosen model's card for the photo that was dropped, pasted or picked.
"use strict";

let photo, latest;

const boxes = data.checkpoints.map((value, i) => {
  const box = make("input", { type: "checkbox", value, checked: i < 2, onchange: refresh });
  if (data.checkpoints.length > 1) find("#checkpoints").append(make("label", {}, box, value));
  return box;
});

/** The entry for one model, or an entry that says what went wrong. */
async function ask(checkpoint, text, signal) {
  if (photo.size > data.maxBytes) {
    return { error: `${photo.name}: larger than the limit of ${data.maxBytes / 1e6} MB` };
  }
  const query = new URLSearchParams({ checkpoint, name: photo.name });
  text ? query.set("text", text) : query.set("top", 3);
  try {
    return await (await fetch(`entry?${query}`, { method: "POST", body: photo, signal })).json();
  } catch {
    return { error: `${photo.name}: no answer. Is captioner serve still running?` };
  }
}

async function refresh() {
  if (!photo) return;
  latest?.abort(); // a slow answer must not replace a later one
  const { signal } = (latest = new AbortController());
  const text = find("#text").value.trim(), cards = [];
  find("#cards").ariaBusy = true;
  for (const { value } of boxes.filter((box) => box.checked)) {
    cards.push(card(await ask(value, text, signal), value));
    if (signal.aborted) return;
  }
  find("#cards").replaceChildren(...(cards.length ? cards : ["Choose a model above."]));
  find("#cards").ariaBusy = false;
}

function take(event, [file]) {
  if (!file) return; // text, which goes where it would have gone
  event.preventDefault();
  photo = file;
  find("#name").textContent = file.name;
  find("#text").value = find("#file").value = "";
  find("form").hidden = false;
  refresh();
}

find("#file").onchange = (event) => take(event, event.target.files);
document.onpaste = (event) => take(event, event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  find("#drop").classList.add("over");
};
document.ondragleave = () => find("#drop").classList.remove("over");
document.ondrop = (event) => {
  find("#drop").classList.remove("over");
  take(event, event.dataTransfer.files);
};
find("#text").oninput = (event) => event.target.value || refresh();
find("form").onsubmit = (event) => {
  event.preventDefault();
  refresh();
};

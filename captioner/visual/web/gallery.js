// A saved page: one entry's card, or tiles to search and sort, each of which opens its card.
"use strict";

const TILES_AT_ONCE = 48; // the rest come as they are scrolled to, so a large gallery opens fast

function gallery(entries) {
  const tiles = find("#tiles"), more = find("#more"), dialog = find("dialog");
  const noun = entries.some((entry) => entry.source) ? "sentences" : "photos";
  let listed = entries, opened;

  function tile(entry, index) {
    const button = make("button", { type: "button", className: "tile" });
    button.onclick = () => open(index);
    if (entry.error) {
      button.append(make("span", { className: "error" }, entry.error));
      return button;
    }
    const { text, confidence } = entry.beams[0];
    const score = make("span", { className: "score", title: "Confidence" }, percent(confidence));
    const caption = make("span", { className: "text", dir: "auto" }, text);
    const name = make("span", { className: "name" }, make("bdi", {}, entry.photo ? entry.name : ""));
    const top = entry.photo
      ? make("img", { src: entry.photo, alt: "", decoding: "async" })
      : make("span", { className: "source", dir: "auto" }, entry.name);
    button.append(top, caption, make("footer", {}, name, styled(score, { confidence })));
    return button;
  }

  function addTiles() {
    const first = tiles.children.length, next = listed.slice(first, first + TILES_AT_ONCE);
    tiles.append(...next.map((entry, i) => tile(entry, first + i)));
    watcher.unobserve(more); // watching afresh asks again, in case the end is still in sight
    if (tiles.children.length < listed.length) watcher.observe(more);
  }

  function list() {
    const fold = (text) => text.normalize().toLowerCase();
    const terms = fold(find("#search").value).split(/\s+/), sign = Number(find("#order").value);
    // A failure has no confidence, and comes last either way.
    const rank = (entry) => (entry.error ? 2 : sign * entry.beams[0].confidence);
    listed = entries.filter((entry) => {
      const text = fold(`${entry.name} ${entry.error ?? entry.beams[0].text}`);
      return terms.every((term) => text.includes(term));
    });
    if (sign) listed.sort((a, b) => rank(a) - rank(b));
    tiles.replaceChildren();
    addTiles();
    count();
    scrollTo(0, 0);
  }

  function count() {
    const some = listed.length < entries.length ? `${listed.length.toLocaleString()} of ` : "";
    find("#count").textContent = `${some}${entries.length.toLocaleString()} ${noun}`;
  }

  function open(index) {
    opened = (index + listed.length) % listed.length;
    find("#opened").replaceChildren(card(listed[opened]));
    find("#position").textContent = `${opened + 1} of ${listed.length}`;
    if (dialog.open) return;
    dialog.showModal();
    find("#next").focus();
  }

  const onSight = (sightings) => sightings.at(-1).isIntersecting && addTiles();
  const watcher = new IntersectionObserver(onSight, { rootMargin: "800px" });
  find("#search").oninput = find("#order").onchange = list;
  find("#previous").onclick = () => open(opened - 1);
  find("#next").onclick = () => open(opened + 1);
  find("#close").onclick = () => dialog.close();
  find("nav").onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) open(opened + step);
  };
  dialog.onclick = (event) => event.target === dialog && dialog.close(); // on the backdrop
  dialog.onclose = () => tiles.children[opened]?.focus();
  find("#controls").hidden = false;
  addTiles();
  document.addEventListener("DOMContentLoaded", () => {
    for (const entry of JSON.parse(find("#rest").textContent)) entries.push(entry);
    find("#controls").inert = false;
    watcher.observe(more);
    count();
  });
}

if (data.length === 1) {
  document.title = data[0].name || "captioner";
  document.body.classList.toggle("framed", window !== window.parent);
  find("main").replaceChildren(card(data[0]));
} else {
  gallery(data);
}

// A saved page: one entry's card, or tiles to search and sort, each of which opens its card.
// The address holds the search, the order and the open card, so that links, Back and reload work.
"use strict";

const TILES_AT_ONCE = 48; // the rest come as they are scrolled to, so a large gallery opens fast

function thumbnail({ photo, size, region }) {
  const image = make("img", { src: photo, alt: "", decoding: "async" });
  const outline = region ? make("span", { className: "boxes" }, rectangle("region", region)) : "";
  return styled(make("span", { className: "thumbnail" }, image, outline), { ratio: size[0] / size[1] });
}

/** `found` is the beam that a search matched. */
function tile(entry, found, onclick) {
  const button = make("button", { type: "button", className: "tile", onclick });
  const line = (className, ...text) => make("span", { className, dir: "auto" }, ...text);
  if (entry.error) {
    button.append(line("error", entry.error));
    return button;
  }
  const { text, confidence, truncated } = entry.beams[0];
  const score = make("span", { className: "score" }, percent(confidence));
  const name = make("span", { className: "name" }, make("bdi", {}, entry.photo ? entry.name : ""));
  button.append(
    entry.photo ? thumbnail(entry) : line("source", entry.name),
    line("text", text),
    truncated ? line("truncated", "Cut short") : "",
    found ? line("also", `Also: ${entry.beams[found].text}`) : "",
    make("footer", {}, name, styled(score, { confidence })),
  );
  return button;
}

/** Its path and its texts. A translation has a sentence in place of a path. */
function searched({ name, source, error, beams }) {
  if (error) return [name, [error.replace(name, "")]];
  return source ? ["", beams.map(({ text }) => `${name} ${text}`)] : [name, beams.map(({ text }) => text)];
}

/** What an address calls each entry: its name, which outlasts a new page of the same folder. */
function linkNames(entries) {
  const counts = new Map();
  return new Map(entries.map((entry) => {
    const name = entry.name.toWellFormed(), count = (counts.get(name) ?? 0) + 1;
    counts.set(name, count);
    return [entry, count > 1 ? `${name} (${count})` : name];
  }));
}

function gallery(entries) {
  const tiles = find("#tiles"), more = find("#more"), dialog = find("dialog");
  const search = searchField(), order = find("#order"), sayPlace = photoSteps(step);
  const translates = entries.some((entry) => entry.source), noun = translates ? "sentences" : "photos";
  const header = translates ? ["source", "translation"] : ["image", "caption"];
  const offerToSave = savesCaptions(find("#save-all"), `${header[1]}s.csv`, header);
  let names, match, listed, opened = -1;

  /** A browser can restore its scrolling only if the same tiles are there, so they are counted. */
  function record(method = "replaceState", state = history.state) {
    const parts = { search: search.value, order: order.value, open: names.get(listed[opened]) };
    const address = new URL(location);
    address.hash = new URLSearchParams(Object.entries(parts).filter(([, value]) => value));
    history[method]({ ...state, tiles: tiles.children.length }, "", address);
  }

  function followAddress() {
    const address = new URLSearchParams(location.hash.slice(1));
    const wanted = [address.get("search") ?? "", address.get("order") ?? ""];
    if (!listed || wanted[0] !== search.value || wanted[1] !== order.value) {
      [search.value, order.value] = wanted;
      order.selectedIndex = Math.max(0, order.selectedIndex);
      list();
    }
    growTo(history.state?.tiles ?? 0);
    show(listed.findIndex((entry) => names.get(entry) === address.get("open")));
  }

  function growTo(count) {
    const first = tiles.children.length;
    const made = (entry, i) => tile(entry, match(entry), () => open(first + i));
    tiles.append(...listed.slice(first, count).map(made));
    watcher.unobserve(more); // watching afresh asks again, in case the end is still in sight
    if (tiles.children.length < listed.length) watcher.observe(more);
  }

  function list() {
    const sign = { most: -1, least: 1 }[order.value];
    // A failure has no confidence, and comes last either way.
    const rank = (entry) => (entry.error ? 2 : sign * entry.beams[0].confidence);
    const matches = matcher(search.value, entries.map(({ name }) => name));
    match = (entry) => matches(...searched(entry));
    listed = entries.filter((entry) => match(entry) >= 0);
    if (sign) listed.sort((a, b) => rank(a) - rank(b));
    tiles.replaceChildren();
    growTo(TILES_AT_ONCE);
    count();
  }

  function count() {
    const some = listed.length < entries.length ? `${counted(listed.length)} of ` : "";
    find("#count").textContent = `${some}${counted(entries.length)} ${noun}`;
    find("#nothing").hidden = listed.length > 0;
    offerToSave(listed.map(({ name, beams }) => ({ name, text: beams?.[0].text ?? "" })));
  }

  /** The card at this place in the list, or the tiles for -1. */
  function show(index) {
    const left = opened;
    opened = index;
    if (index < 0) {
      dialog.close();
      find("#opened").replaceChildren();
      if (left < 0) return;
      growTo(left + TILES_AT_ONCE);
      record();
      // After the browser has put the scrolling back to where the first card was opened.
      return void requestAnimationFrame(() => tiles.children[left]?.focus());
    }
    const inNav = dialog.open && find("nav").matches(":focus-within");
    find("#opened").replaceChildren(card(listed[index]));
    sayPlace(index, listed.length);
    dialog.showModal();
    if (!inNav) find("#next").focus();
  }

  function open(index) {
    show(index);
    record("pushState", { overTiles: true });
  }

  function step(by) {
    show((opened + by + listed.length) % listed.length);
    record();
  }

  function relist() {
    list();
    record();
    scrollTo(0, 0);
  }

  const watcher = new IntersectionObserver((sightings) => {
    if (!sightings.at(-1).isIntersecting) return;
    growTo(tiles.children.length + TILES_AT_ONCE);
    record();
  }, { rootMargin: "800px" });
  search.oninput = order.onchange = relist;
  find("#nothing button").onclick = () => {
    search.value = "";
    search.focus();
    relist();
  };
  find("#close").onclick = () => dialog.close();
  copies(find("#link"), () => location.href);
  find("#link").hidden = location.protocol === "file:"; // which nobody else could open
  dialog.onclose = () => {
    if (opened < 0 || dialog.open) return;
    // If a link led straight to the card, Back would leave the page.
    history.state?.overTiles ? history.back() : show(-1);
  };
  order.before(search);
  find("#controls").hidden = false;

  // The first entries show while the rest are being read, unless the address asks for others.
  names = linkNames(entries);
  if (!location.hash) list();
  document.addEventListener("DOMContentLoaded", () => {
    for (const entry of embedded("rest")) entries.push(entry);
    names = linkNames(entries);
    listed &&= entries;
    const model = entries.find((entry) => entry.model)?.model;
    if (model) find("#about").prepend(`Model: ${model}. `);
    find("#controls").inert = false;
    window.onpopstate = followAddress;
    followAddress();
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

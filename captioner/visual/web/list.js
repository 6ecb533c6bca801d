// The list of all the photos, with its search and its filter. The steps keep to what it lists.
// Only the rows in sight are in the page, so ten thousand cost no more than ten.
"use strict";

const SPARE_ROWS = 2; // beyond each edge

/**
 * A row is `{ name, text, marks }`, and `filters` has a label for each mark.
 * `open(index)` shows a photo, and `inTurn(action)` may put that off until the page is ready.
 * `picture(index)` gives a thumbnail's address, and `forms(path)` an answer of the server's.
 */
function photoList({ filters, open, picture, forms, inTurn = (action) => action() }) {
  const search = searchField(), sheet = find("#sheet");
  const options = Object.keys({ "": 0, ...filters }).map((value) => make("option", { value }));
  const filter = make("select", { id: "filter", ariaLabel: "Filter", autocomplete: "off" }, ...options);
  const track = make("div"), nothing = make("p", { className: "quiet" }, "No photo matches.");
  const box = make("div", { id: "rows", role: "listbox", tabIndex: 0, ariaLabel: "Photos" }, track);
  const back = Object.assign(actionButton("Back", () => unfold(false)), { className: "narrow" });
  const toggle = Object.assign(actionButton("All photos", () => unfold(true)), { className: "narrow" });
  const sayPlace = photoSteps(step);
  let rows = [], listed = [], current = -1, drawn = new Map();

  /** The nearest listed photo on that side, whether or not the current one is listed. */
  const beside = (by) => (by > 0 ? listed.find((i) => i > current) : listed.findLast((i) => i < current));
  const rowHeight = () => track.offsetHeight / listed.length;

  function step(by) {
    inTurn(() => beside(by) !== undefined && open(beside(by)));
  }

  /** A narrow window has room for the list or for the photo. */
  function unfold(wanted) {
    document.body.classList.toggle("listing", wanted);
    (wanted ? box : sheet).focus({ preventScroll: true });
    reveal();
  }

  function choose(index) {
    unfold(false);
    inTurn(() => open(index));
  }

  function rowElement(index) {
    const line = (className) => make("span", { className });
    const words = make("div", {}, make("span", { className: "name" }, make("bdi")), line("text"), line("marks"));
    const onclick = () => choose(index);
    return make("div", { id: `row-${index}`, role: "option", onclick }, make("img", { alt: "" }), words);
  }

  function drawRow(place) {
    const index = listed[place], { name, text, marks } = rows[index];
    const element = drawn.get(index) ?? rowElement(index), image = find("img", element);
    say(find("bdi", element), name);
    say(Object.assign(find(".text", element), { dir: "auto" }), text);
    find(".marks", element).replaceChildren(...marks.filter((mark) => mark !== "undecided").map(badge));
    Object.assign(element, { ariaSelected: index === current, ariaPosInSet: place + 1, ariaSetSize: listed.length });
    Promise.resolve(picture(index)).then((src) => {
      if (src !== image.getAttribute("src")) src ? (image.src = src) : image.removeAttribute("src");
    });
    return [index, styled(element, { place })];
  }

  function drawRows() {
    const [top, bottom] = [box.scrollTop, box.scrollTop + box.clientHeight].map((y) => y / rowHeight());
    const first = Math.max(0, Math.floor(top) - SPARE_ROWS);
    const length = box.clientHeight && Math.min(listed.length, Math.ceil(bottom) + SPARE_ROWS) - first;
    drawn = new Map(Array.from({ length }, (_, i) => drawRow(first + i)));
    const elements = [...drawn.values()];
    // A row that was taken out and put back under a finger would lose its tap.
    for (const child of [...track.children]) if (!elements.includes(child)) child.remove();
    elements.forEach((element, i) => element.isConnected || track.insertBefore(element, track.children[i] ?? null));
    if (drawn.has(current)) box.setAttribute("aria-activedescendant", `row-${current}`);
    else box.removeAttribute("aria-activedescendant");
  }

  function reveal() {
    const top = listed.indexOf(current) * rowHeight();
    if (top >= 0) box.scrollTop = clamp(box.scrollTop, top + 2 * rowHeight() - box.clientHeight, top);
    drawRows();
  }

  function relist() {
    const match = matcher(search.value, rows.map(({ name }) => name));
    const found = [...rows.keys()].filter((i) => match(rows[i].name, [rows[i].text]) >= 0);
    const marked = (mark) => found.filter((i) => !mark || rows[i].marks.includes(mark));
    for (const option of options) {
      say(option, `${filters[option.value] ?? "All"} (${counted(marked(option.value).length)})`);
    }
    listed = marked(filter.value);
    styled(track, { count: listed.length });
    nothing.hidden = listed.length > 0 || !rows.length;
    sayPlace(listed.indexOf(current), listed.length, beside(-1) !== undefined, beside(1) !== undefined);
    toggle.textContent = isNarrowed() ? "Some photos" : "All photos";
    drawRows();
  }

  const isNarrowed = () => Boolean(search.value.trim() || filter.value);

  search.oninput = async () => {
    const text = search.value;
    relist();
    reveal();
    learnForms(await forms(`forms?${new URLSearchParams({ text })}`).catch(() => []));
    relist();
  };
  search.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !listed.length) return;
    event.preventDefault();
    choose(listed[0]);
  };
  let byPointer = false; // the keys are then for the photo, and not for the filter
  filter.onpointerdown = filter.onkeydown = ({ type }) => void (byPointer = type === "pointerdown");
  filter.onchange = () => {
    if (byPointer) sheet.focus({ preventScroll: true });
    relist();
    reveal();
    inTurn(() => listed.length && !listed.includes(current) && open(listed[0]));
  };
  box.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1, Enter: 0, Escape: 0 }[event.key];
    if (by === undefined) return;
    event.preventDefault();
    by ? step(by) : unfold(false);
  };
  box.onscroll = drawRows;
  new ResizeObserver(drawRows).observe(box);
  find("#list").append(make("div", { className: "row" }, search, filter, back), nothing, box);
  find("#position").after(toggle);

  function show(newRows, index) {
    const moved = index !== current || !rows.length;
    [rows, current] = [newRows, index];
    relist();
    if (moved) reveal();
  }

  return { show, step, beside, isNarrowed };
}

const badge = (mark) => make("span", { className: `badge ${mark}` }, mark);

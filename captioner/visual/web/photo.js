// A card's photo: the current word's light, the boxes, a hard model's path, and the cursor.
"use strict";

const CANVAS = 900; // pixels on the longer side

/** A hard model's cells, joined in the order that it read them, with the current word's marked. */
function path(maps, current, [columns, rows]) {
  const cells = maps.map((weights) => weights.findIndex((weight) => weight > 0));
  const centre = (cell) => ({ x: (cell % columns) + 0.5, y: Math.floor(cell / columns) + 0.5 });
  const said = cells.slice(0, (current ?? cells.length) + 1);
  const trail = find("#trail").content.firstElementChild.cloneNode(true);
  trail.setAttribute("viewBox", `0 0 ${columns} ${rows}`);
  const points = said.map(centre).map(({ x, y }) => `${x},${y}`).join(" ");
  for (const line of trail.children) line.setAttribute("points", points);
  const stops = [...new Set(said)].map((cell) => {
    const now = cell === cells[current];
    const number = 1 + (now ? current : cells.indexOf(cell));
    return styled(make("span", { className: now ? "stop now" : "stop" }, number), centre(cell));
  });
  return [trail, ...stops];
}

/** `point(cell)` is told of each cell that is pointed at, and of null when none is. */
function photoStage(entry, point) {
  const [columns, rows] = entry.grid;
  const size = entry.size.map((side) => Math.ceil((side * CANVAS) / Math.max(...entry.size)));
  const image = make("img", { src: entry.photo, alt: entry.beams[0].text, draggable: false });
  const layers = make("div", { className: "layers" });
  const marks = make("div", { className: "path", ariaHidden: true });
  const cursor = make("div", { className: "cursor", hidden: true });
  const boxes = make("div", { className: "boxes", ariaHidden: true });
  const lights = entry.lights.map((src) => make("img", { src })), scale = heatScale();
  const parts = [image, layers, boxes, marks, scale, cursor];
  const element = make("div", { className: "photo", tabIndex: 0 }, ...parts);
  element.role = "application"; // so that a screen reader passes the arrow keys on
  element.ariaLabel = `${image.alt}. The arrow keys point at places in the photo.`;
  styled(element, { ratio: entry.size[0] / entry.size[1], columns, rows });

  let x = columns >> 1, y = rows >> 1;
  function moveTo(column, row) {
    x = clamp(Math.floor(column), 0, columns - 1);
    y = clamp(Math.floor(row), 0, rows - 1);
    styled(cursor, { x, y }).hidden = false;
    point(y * columns + x);
  }
  onPointing(element, (arrived) => {
    cursor.hidden = !arrived;
    arrived ? moveTo(x, y) : point(null);
  });
  element.onpointermove = element.onpointerdown = ({ clientX, clientY }) => {
    const box = element.getBoundingClientRect();
    moveTo(((clientX - box.x) / box.width) * columns, ((clientY - box.y) / box.height) * rows);
  };
  element.onkeydown = (event) => {
    const steps = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
    if (!(event.key in steps)) return;
    event.preventDefault();
    moveTo(x + steps[event.key][0], y + steps[event.key][1]);
  };

  // A small region lies in one cell, whatever the model.
  const hasPath = (beam) => shown.show === "attention" && !entry.region && beam.maps.every(isOneCell);

  function lit(beam, word) {
    const light = shown.show === "grounding"
      ? shapedLight(lights[beam.grounding[word]], size)
      : spotlight(beam.maps[word], entry.grid, size);
    return painted(image, light, size, shown.style);
  }

  /** One word's picture with its marks, as it is saved. */
  function picture(beam, word) {
    show(beam, word);
    return withMarks(lit(beam, word), element);
  }

  let again; // shows the latest word, once the pictures that it needs have loaded
  for (const each of [image, ...lights]) each.onload = () => again?.();

  function show(beam, word) {
    const ready = [image, ...lights].every(({ complete }) => complete);
    again = ready ? null : () => show(beam, word);
    if (!ready) return;
    scale.hidden = word === null || shown.style !== "heatmap";
    marks.replaceChildren(...(hasPath(beam) ? path(beam.maps, word, entry.grid) : []));
    const region = entry.region ? rectangle("region", entry.region) : "";
    boxes.replaceChildren(region, ...thingsShown(beam, word).map(namedBox));
    layers.classList.toggle("lit", word !== null);
    if (word === null) return;
    // The new map fades in over the last.
    while (layers.children.length > 1) layers.firstChild.remove();
    layers.append(lit(beam, word));
  }

  return {
    element,
    show,
    picture,
    hasPath,
    light: (weights) => spotlight(weights, entry.grid, entry.grid),
    hint: "Point at a word, or at a place in the photo.",
  };
}

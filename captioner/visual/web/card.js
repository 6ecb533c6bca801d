// One entry: a stage (its photo or its source sentence), its words, and its beams.
"use strict";

const WORD_MS = 800;
const LEGENDS = embedded("legends");

/** Undoes the packing in entries.py. A beam's `maps` are its raw attention, one for each word. */
function unpack({ beams, maps, grid: [columns, rows] }) {
  const weights = Float32Array.from(atob(maps), (byte) => (byte.charCodeAt(0) / 255) ** 2);
  const numbered = (i) => weights.subarray(i * columns * rows, (i + 1) * columns * rows);
  return beams.map((beam) => ({ absent: [], ...beam, maps: beam.attention.map(numbered) }));
}

function changeShown(changes) {
  Object.assign(shown, changes);
  for (const each of document.querySelectorAll(".card")) each.redraw?.();
}

function card(entry, title = entry.source ? "Translation" : entry.name) {
  if (entry.error) {
    const message = make("p", { className: "error", role: "alert" }, entry.error);
    return make("article", { className: "card failed" }, message);
  }
  const element = find("#card").content.firstElementChild.cloneNode(true);
  const part = (selector) => find(selector, element);
  const stage = (entry.source ? alignmentStage : photoStage)(entry, pointAt);
  const beams = unpack(entry);
  let beam, buttons;
  let held = null; // the word that stays when the pointer and the focus leave
  let pointed = null; // the word that the mouse was moved to, and not one that came under it
  let timer = null;

  function choose(chosen) {
    beam = chosen;
    buttons = beam.pieces.map(pointable);
    // With real spaces between them, so that the words can be selected and copied as text.
    const spaced = buttons.flatMap((button, i) => [button, beam.pieces[i].match(/\s?$/)[0]]);
    part(".words").replaceChildren(...spaced);
    part(".truncated").hidden = !beam.truncated;
    part(".confidence dd").textContent = percent(beam.confidence);
    part(".log-prob").textContent = beam.logProb.toFixed(1);
    choices.forEach((choice, i) => (choice.ariaPressed = beams[i] === beam));
    hold(null);
    redraw();
  }

  /** Follows `shown`, and keeps the word that is held or playing. */
  function redraw() {
    for (const button of switches) button.ariaPressed = button.value === shown.show;
    part(".draw-boxes").ariaPressed = shown.boxes;
    part(".heatmap").ariaPressed = shown.style === "heatmap";
    const boxed = beam.things?.map(({ name }) => name).join("; ") || "none";
    part(".shown p").textContent = [
      LEGENDS[shown.show],
      entry.region && "The caption is of the dashed region.",
      shown.boxes && `Boxes: ${boxed}.`,
    ].filter(Boolean).join(" ");
    part(".legend").hidden = !stage.hasPath?.(beam);
    show(held);
  }

  /** A photo's model scored a stand-in for a word that it does not know, and not that word. */
  const scored = (word) => word !== null && !(entry.photo && beam.unknown.includes(word));

  function remark(word) {
    if (beam.unknown.includes(word)) return " is unknown to the model";
    return beam.absent.includes(word) ? " was not found in the photo" : "";
  }

  function pointable(piece, i) {
    const button = wordButton(piece.trim());
    button.classList.toggle("unknown", beam.unknown.includes(i));
    button.classList.toggle("absent", beam.absent.includes(i));
    button.classList.toggle("unscored", !scored(i));
    if (remark(i)) button.title = `“${beam.words[i]}”${remark(i)}`;
    button.onpointerenter = button.onfocus = () => timer ?? show(i);
    button.onpointermove = () => (pointed = i);
    button.onpointerleave = button.onblur = () => {
      pointed = null;
      if (!timer) show(held);
    };
    button.onclick = () => hold(held === i && !timer ? null : i);
    return styled(button, { probability: beam.probabilities[i], gate: beam.gates[i] ?? 0 });
  }

  function show(word) {
    const none = word === null;
    stage.show(beam, word);
    element.classList.remove("pointing");
    buttons.forEach((button, i) => {
      styled(button, { heat: +(i === word) }).ariaCurrent = i === word;
      button.ariaPressed = i === held;
      button.classList.remove("looked");
    });
    part(".note").textContent = none ? stage.hint : `“${beam.words[word]}”${remark(word)}`;
    part(".probability dd").textContent = scored(word) ? percent(beam.probabilities[word]) : "–";
    part(".gate dd").textContent = beam.gates[word]?.toFixed(2) ?? "–";
  }

  function pointAt(cell) {
    if (timer) return;
    if (cell === null) return show(held);
    const grounded = entry.photo && shown.show === "grounding";
    const { names, looked, heat } = (grounded ? foundAt : lookedAt)(beam, cell, stage.light);
    element.classList.add("pointing");
    buttons.forEach((button, i) => {
      styled(button, { heat: heat[i] }).classList.toggle("looked", looked[i]);
    });
    const words = names.join(", ");
    const some = grounded ? "Found here" : "Looked here";
    const none = grounded ? "No word was found here." : "No word looked much here.";
    part(".note").textContent = words ? `${some}: ${words}` : none;
  }

  /** Also stops the playing. */
  function hold(word) {
    clearTimeout(timer);
    timer = null;
    part(".play").textContent = "Play";
    element.classList.remove("playing");
    show((held = word));
  }

  function play(word) {
    if (word >= beam.words.length || !element.isConnected) return hold(null);
    part(".play").textContent = "Pause";
    element.classList.add("playing");
    show((held = word));
    part(".words").scrollTop = buttons[word].offsetTop - buttons[word].offsetHeight;
    timer = setTimeout(play, WORD_MS, word + 1);
  }

  /** The arrow keys go on from the word that has the focus, or else from where Play has got to. */
  function stepWord(event) {
    const step = arrowStep(event) * (part(".words").matches(":dir(rtl)") ? -1 : 1);
    if (!step || event.shiftKey || !buttons.length || event.target.closest(".stage")) return;
    event.preventDefault();
    const focused = buttons.includes(event.target) && !timer;
    const from = focused ? buttons.indexOf(event.target) : (held ?? pointed);
    hold(clamp((from ?? (step > 0 ? -1 : buttons.length)) + step, 0, buttons.length - 1));
    buttons[held].focus();
  }

  function release(event) {
    if (event.key !== "Escape" || held === null) return;
    event.preventDefault(); // a gallery's photo closes at the next press
    hold(null);
  }

  /** Chooses the beam that has this text, or else the best. */
  function showText(text) {
    const wanted = beams.find((each) => each.text === text) ?? beams[0];
    if (wanted !== beam) choose(wanted);
  }

  function saveMap() {
    if (held === null) return void (part(".note").textContent = "Click a word first.");
    const ending = `-${held + 1}-${beam.words[held]}.png`;
    stage.picture(beam, held).toBlob((blob) => download(blob, entry.name, ending));
  }

  const choices = beams.map((each) =>
    actionButton(make("span", { dir: "auto" }, each.text), () => choose(each)));
  const switches = element.querySelectorAll(".switch button");
  for (const button of switches) button.onclick = () => changeShown({ show: button.value });
  part(".draw-boxes").onclick = () => changeShown({ boxes: !shown.boxes });
  part(".heatmap").onclick = () =>
    changeShown({ style: shown.style === "heatmap" ? "light" : "heatmap" });
  part(".shown").hidden = part(".grounded").hidden = !entry.photo;
  part("h2 bdi").append(title || "Caption");
  part(".model").append(entry.model ? `Model: ${entry.model}` : "");
  part(".stage").append(stage.element);
  part(".beams").append(...choices);
  part(".beams").hidden = part(".ranking").hidden = beams.length < 2;
  part(".save-map").hidden = !stage.picture;
  part(".save-map").onclick = saveMap;
  copies(part(".copy"), () => beam.text);
  // A model that has no gate reports 1 throughout.
  element.classList.toggle("gateless", beams[0].gates.every((gate) => gate === 1));
  part(".play").onclick = () => (timer ? hold(held) : play(held ?? 0));
  // Not as the pointer goes down, which on a phone may be the start of a scroll.
  for (const type of ["click", "focus"]) {
    stage.element.addEventListener(type, () => hold(null), { capture: true });
  }
  element.onkeydown = (event) => (arrowStep(event) ? stepWord : release)(event);
  // Safari does not focus a button that is clicked, and the keys would then miss the card.
  element.onclick = (event) => event.target.closest(".word, .play")?.focus();
  choose(beams[0]);
  const hasWord = () => (held ?? pointed) !== null;
  return Object.assign(element, { redraw, showText, hasWord, stepWord });
}

// One entry: a stage (its photo or its source sentence), its words, and its beams.
"use strict";

const WORD_MS = 800;

/** Undoes the packing in entries.py: a map of weights for each word. */
function unpack(beam, [columns, rows]) {
  const weights = Float32Array.from(atob(beam.maps), (byte) => (byte.charCodeAt(0) / 255) ** 2);
  const cells = columns * rows;
  return { ...beam, maps: beam.words.map((_, i) => weights.subarray(i * cells, (i + 1) * cells)) };
}

function card(entry, title = entry.source ? "Translation" : entry.name) {
  if (entry.error) {
    const message = make("p", { className: "error", role: "alert" }, entry.error);
    return make("article", { className: "card failed" }, message);
  }
  const element = find("#card").content.firstElementChild.cloneNode(true);
  const part = (selector) => find(selector, element);
  const stage = (entry.source ? alignmentStage : photoStage)(entry, pointAt);
  const beams = entry.beams.map((beam) => unpack(beam, entry.grid));
  let beam, buttons, lights;
  let held = null; // the word that stays when the pointer leaves
  let timer = null;

  function choose(chosen) {
    beam = chosen;
    lights = beam.maps.map(stage.light);
    buttons = beam.words.map(pointable);
    part(".words").replaceChildren(...buttons);
    part(".confidence dd").textContent = percent(beam.confidence);
    choices.forEach((choice, i) => (choice.ariaPressed = beams[i] === beam));
    hold(null);
  }

  function pointable(word, i) {
    const button = wordButton(word);
    button.classList.toggle("unknown", beam.unknown.includes(i));
    button.onpointerenter = () => timer ?? show(i);
    button.onpointerleave = () => timer ?? show(held);
    button.onfocus = button.onclick = () => hold(i);
    return styled(button, { probability: beam.probabilities[i], gate: beam.gates[i] ?? 0 });
  }

  function show(word) {
    const none = word === null;
    stage.show(beam, word);
    element.classList.remove("pointing");
    buttons.forEach((button, i) => {
      styled(button, { heat: +(i === word) }).ariaCurrent = i === word;
      button.classList.remove("looked");
    });
    const unknown = beam.unknown.includes(word) ? " is unknown to the model" : "";
    part(".note").textContent = none ? stage.hint : `“${beam.words[word]}”${unknown}`;
    part(".probability dd").textContent = none ? "–" : percent(beam.probabilities[word]);
    part(".gate dd").textContent = beam.gates[word]?.toFixed(2) ?? "–";
  }

  function pointAt(cell) {
    if (timer) return;
    if (cell === null) return show(held);
    const looked = lights.map((light) => light[cell] > EDGE);
    element.classList.add("pointing");
    buttons.forEach((button, i) => {
      styled(button, { heat: lights[i][cell] ** 2 }).classList.toggle("looked", looked[i]);
    });
    const words = beam.words.filter((_, i) => looked[i]).join(", ");
    part(".note").textContent = words ? `Looked here: ${words}` : "No word looked much here.";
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
    timer = setTimeout(play, WORD_MS, word + 1);
  }

  const choices = beams.map((each) => {
    const cells = [make("span", { dir: "auto" }, each.text), each.logProb.toFixed(1)];
    return make("button", { type: "button", onclick: () => choose(each) }, ...cells);
  });
  part("h2 bdi").append(title);
  part(".stage").append(stage.element);
  part(".beams").append(...choices);
  part(".beams").hidden = beams.length < 2;
  // A model that has no gate reports 1 throughout.
  element.classList.toggle("gateless", beams[0].gates.every((gate) => gate === 1));
  part(".play").onclick = () => (timer ? hold(held) : play(held ?? 0));
  for (const type of ["pointerdown", "focus"]) {
    stage.element.addEventListener(type, () => hold(null), { capture: true });
  }
  part(".words").onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const direction = part(".words").matches(":dir(rtl)") ? -1 : 1;
    if (step) buttons[buttons.indexOf(event.target) + step * direction]?.focus();
  };
  choose(beams[0]);
  return element;
}

// What is at a cell of a stage: the `names` to give, and whether each word `looked` and its `heat`.
"use strict";

const LATER_HEAT = 0.35; // of all but the first that is named

/** By the grounding. pointing.py has found each place's cells, and put the places in order. */
function foundAt({ places, words }, cell) {
  const here = places.filter(({ cells }) => atob(cells).charCodeAt(cell >> 3) & (128 >> cell % 8));
  const ranks = words.map((_, i) => here.findIndex((place) => place.words.includes(i)));
  return {
    names: [...new Set(here.map(({ name }) => name))],
    looked: ranks.map((rank) => rank >= 0),
    heat: ranks.map((rank) => (rank > 0 ? LATER_HEAT : rank + 1)),
  };
}

/** By the raw attention. `light(weights)` is a word's light on each cell. */
function lookedAt({ maps, words }, cell, light) {
  const levels = maps.map((weights) => light(weights)[cell]);
  const looked = levels.map((level) => level > EDGE);
  return { names: words.filter((_, i) => looked[i]), looked, heat: levels.map((level) => level ** 2) };
}

// Which photos a search finds, by their paths and their captions.
"use strict";

// As in words/splitting.py, each character of Chinese or Japanese is a word.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}ー]\p{M}*/gu;
const searchables = new Map(), kindred = new Map(); // by text, and by word

/** A text's words without case or accents, with one space on both sides of each. */
function searchable(text) {
  if (!searchables.has(text)) {
    const folded = text.normalize("NFD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
    searchables.set(text, ` ${folded.replace(UNSPACED, " $& ")} `.replace(/[^\p{L}\p{N}\p{M}]+/gu, " "));
  }
  return searchables.get(text);
}

/** Each group has the forms of one word, as word_forms.py gives them. */
function learnForms(groups) {
  for (const forms of groups.map((group) => group.map(searchable))) {
    for (const form of forms) kindred.set(form, [...new Set([...(kindred.get(form) ?? []), ...forms])]);
  }
}
learnForms(embedded("forms"));

/** The folder that holds them all. Its name tells none of them apart, so it is not searched. */
function sharedFolder(paths) {
  let folder = paths[0] ?? "";
  const up = () => (folder = folder.replace(/[^\\/]*.$/s, ""));
  up();
  for (const path of paths) while (!path.startsWith(folder)) up();
  return folder;
}

/** A function that gives the first of a photo's texts to match the query, or -1 if none does. */
function matcher(query, paths) {
  const skipped = sharedFolder(paths).length;
  const terms = query.split(/[\s,;，；、]+/).filter(Boolean).map((term) => {
    const words = searchable(term), start = words.trimEnd();
    const inText = term.endsWith("*") ? [start] : (kindred.get(words) ?? [words]);
    // A name is found by the start of a word, and by any part of a number.
    const inPath = [...inText, /\d/.test(term) ? words.trim() : start];
    return { inText, inPath, from: /[\\/]/.test(term) ? 0 : skipped };
  });
  const holds = (text, forms) => forms.some((form) => searchable(text).includes(form));
  return (path, texts) => {
    const left = terms.filter(({ inPath, from }) => !holds(path.slice(from), inPath));
    return texts.findIndex((text) => left.every(({ inText }) => holds(text, inText)));
  };
}

function searchField() {
  const ariaLabel = "Search the names and the captions";
  return make("input", { id: "search", type: "search", autocomplete: "off", placeholder: "Search", ariaLabel });
}

// The live page's photos. Each has a note of what was typed for it, and a copy of its bytes, so
// that neither a reload nor a change to its file can take it away.
"use strict";

/** Where the large things are kept, each under `[id, part]`. It gives nothing if it is refused. */
const shelf = (() => {
  const opened = new Promise((done, fail) => {
    const opening = indexedDB.open("captioner live", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("shelf");
    opening.onsuccess = () => done(opening.result);
    opening.onerror = fail;
  });
  const using = (mode, use) => (...given) =>
    opened.then((base) => new Promise((done, fail) => {
      const transaction = base.transaction("shelf", mode);
      const request = use(transaction.objectStore("shelf"), ...given);
      transaction.oncomplete = () => done(request.result);
      transaction.onabort = fail;
    })).catch(cannotKeep);
  return {
    get: using("readonly", (store, key) => store.get(key)),
    put: using("readwrite", (store, key, value) => store.put(value, key)),
    remove: using("readwrite", (store, id) => store.delete(IDBKeyRange.bound([id], [id, []]))),
    clear: using("readwrite", (store) => store.clear()),
  };
})();

/** A note is `{ name, order, draft, steering, region }`, and goes by its photo's id. */
class Album {
  #copies = new Map(); // promises of what is still being copied, or could not be shelved
  #copying = Promise.resolve();

  constructor(changedElsewhere) {
    this.notes = new Kept("live photos", changedElsewhere);
  }

  get ids() {
    return [...this.notes].sort(([, a], [, b]) => a.order - b.order).map(([id]) => id);
  }

  /** Returns its id, or null if there is no room. A photo that is added again keeps its note. */
  add(file, path) {
    const id = `${path} ${file.size} ${file.lastModified}`, notes = [...this.notes.values()];
    if (!this.notes.has(id)) {
      if (notes.length >= data.maxPhotos) return null;
      const order = 1 + Math.max(0, ...notes.map((note) => note.order));
      this.notes.set(id, { name: unusedName(path, notes), order, steering: {} });
    }
    // One at a time, and well ahead of the captions.
    this.#copies.set(id, (this.#copying = this.#copying.then(() => this.#copy(id, file))));
    return id;
  }

  async #copy(id, file) {
    const bytes = await file.arrayBuffer().catch(() => null);
    const isShelved = bytes && this.notes.has(id) && (await shelf.put([id, "photo"], bytes));
    return isShelved || !bytes ? null : new Blob([bytes]);
  }

  /** Or nothing, if the file could not be read, or the browser has dropped the copy. */
  async bytes(id) {
    return (await this.#copies.get(id)) ?? shelf.get([id, "photo"]);
  }

  change(id, changes) {
    this.notes.set(id, { ...this.notes.get(id), ...changes });
  }

  remove(id) {
    this.notes.delete(id);
    this.#copies.delete(id);
    shelf.remove(id);
  }

  clear() {
    this.notes.clear();
    this.#copies.clear();
    shelf.clear();
  }
}

/** Every pasted photo is called image.png, and a saved caption must say which one it is for. */
function unusedName(path, notes) {
  let name = path;
  for (let n = 2; notes.some((note) => note.name === name); n++) {
    name = path.replace(/(\.[^./]*)?$/, ` (${n})$&`);
  }
  return name;
}

// Asking the server for a photo's entry, and naming the right cause when there is none.
"use strict";

const BUSY_TRIES = 3, PATIENCE_MS = 120_000;

/** An entry. One that has an `error` also has `badFile` if the fault is in the file itself. */
async function ask(name, body, query) {
  const failure = (reason, badFile = false) => ({ name, error: `${name}: ${reason}`, badFile });
  if (!body) return failure("cannot be read. Add it again.");
  try {
    const response = await post(`entry?${query}&${new URLSearchParams({ name })}`, body);
    const entry = await response.json().catch(() => ({}));
    if (entry.beams || entry.error) return { ...entry, name, badFile: response.status === 422 };
    return failure(`the server failed, with status ${response.status}`);
  } catch {
    return failure("no answer. Is captioner serve still running?");
  }
}

/** Waits and tries again while the server is busy. */
async function post(url, body, tries = BUSY_TRIES) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(url, { method: "POST", body, signal });
  if (response.status !== 503 || tries === 1) return response;
  await new Promise((done) => setTimeout(done, 1000 * response.headers.get("Retry-After")));
  return post(url, body, tries - 1);
}

/** The server's answers, by photo and query. Nothing is asked twice, even after a reload. */
class Answers {
  #entries = new Map();

  constructor(album) {
    this.album = album;
  }

  get(id, query) {
    return this.#entries.get(id)?.get(query);
  }

  /** Any good one, for the sake of its picture. */
  pictured(id) {
    return [...(this.#entries.get(id)?.values() ?? [])].find(({ photo }) => photo);
  }

  /** The shelf has each photo's last answer from each model, and from it for a typed caption. */
  async fetch(id, query) {
    const { notes } = this.album, { name } = notes.get(id), options = new URLSearchParams(query);
    const key = [id, `${options.has("text") ? "followed" : "written"} by ${options.get("checkpoint")}`];
    const asked = `${data.run} ${query}`, last = await shelf.get(key);
    const entry = last?.asked === asked ? last.entry : await ask(name, await this.album.bytes(id), query);
    if (!notes.has(id)) return null; // it was removed meanwhile
    if (entry.beams && entry !== last?.entry) shelf.put(key, { asked, entry });
    this.#entries.set(id, (this.#entries.get(id) ?? new Map()).set(query, entry));
    return entry;
  }

  /** Forgets the failures, so that they are asked again, and the photos that have gone. */
  prune() {
    for (const [id, entries] of this.#entries) {
      for (const [query, { error }] of entries) if (error) entries.delete(query);
      if (!this.album.notes.has(id)) this.#entries.delete(id);
    }
  }
}

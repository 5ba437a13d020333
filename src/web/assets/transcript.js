// A job's transcript: it grows at its end while the job runs, and at its start on request.

const MOST_ELEMENTS = 5000;

export class Transcript {
  #log;
  #parse;
  #stream;
  // Each entry that was moved under its subagent's call, with the mark that keeps its own place.
  #nested = new Map();

  constructor(log, parse) {
    this.#log = log;
    this.#parse = parse;
    this.#nest(log);
    // Where the answer stands above it, the end has nothing more to tell.
    if (!document.querySelector("#answer section")) log.scrollTop = log.scrollHeight;
    log.querySelector("#earlier").onclick = () => this.#showEarlier();
  }

  follow() {
    const last = this.#pieces().at(-1);
    if ("closed" in last.dataset) return;
    this.#stream = new EventSource(`/jobs/${this.#log.dataset.job}/later?at=${last.dataset.end}`);
    this.#stream.onmessage = ({ data }) => this.#append(this.#piece(data));
  }

  close() {
    this.#stream?.close();
  }

  #pieces() {
    return [...this.#log.querySelectorAll(".entries")];
  }

  #piece(html) {
    return this.#parse(html).querySelector(".entries");
  }

  #append(fresh) {
    const log = this.#log;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    const old = this.#pieces();
    const hasGap = fresh.dataset.start !== old.at(-1).dataset.end;
    log.append(fresh);
    const mustTrim = () => old.length && (hasGap || log.querySelectorAll("*").length > MOST_ELEMENTS * (atEnd ? 1 : 4));
    if (mustTrim()) {
      this.#rearrange(() => {
        while (mustTrim()) old.shift().remove();
      });
    } else {
      this.#nest(fresh);
    }
    if (atEnd) log.scrollTop = log.scrollHeight;
    if ("closed" in fresh.dataset) this.close();
  }

  async #showEarlier() {
    const first = this.#pieces()[0];
    const response = await fetch(`/jobs/${this.#log.dataset.job}/earlier?at=${first.dataset.start}`);
    const earlier = this.#piece(await response.text());
    if (!earlier || first !== this.#pieces()[0]) return;
    const fromEnd = this.#log.scrollHeight - this.#log.scrollTop;
    this.#rearrange(() => first.before(earlier));
    this.#log.scrollTop = this.#log.scrollHeight - fromEnd;
  }

  // Adds or removes pieces while every entry is in its own, so that none is lost with another's call.
  #rearrange(change) {
    for (const [entry, place] of this.#nested) place.replaceWith(entry);
    this.#nested.clear();
    change();
    this.#nest(this.#log);
    this.#log.querySelector("#earlier").hidden = this.#pieces()[0].dataset.start === "0";
  }

  // Subagents run side by side, so their entries come mixed. One whose call is not shown stays where it is.
  #nest(root) {
    const calls = new Map([...this.#log.querySelectorAll("[data-call]")].map((call) => [call.dataset.call, call]));
    for (const entry of root.querySelectorAll("[data-parent]")) {
      const call = calls.get(entry.dataset.parent);
      if (!call || entry.contains(call)) continue;
      const place = document.createComment("");
      entry.replaceWith(place);
      call.append(entry);
      this.#nested.set(entry, place);
    }
  }
}

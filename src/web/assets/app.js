// The server renders everything. This only keeps it fresh, and sends what the buttons ask for.

import { Transcript } from "/transcript.js";

const $ = (selector, root = document) => root.querySelector(selector);

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    time.title = date.toLocaleString();
    if (time.classList.contains("clock")) time.textContent = date.toLocaleTimeString([], { hourCycle: "h23" });
  }
  return root;
}

function parse(html) {
  return localize(new DOMParser().parseFromString(html, "text/html"));
}

// Staying live

let refreshing = Promise.resolve();
let queued = false;
let pressed = false;

// Each part as the server last sent it. One that a person has folded or unfolded stays so until that changes.
const served = new Map();

function refresh() {
  if (queued || document.hidden) return;
  queued = true;
  refreshing = refreshing.then(swapInChanges).catch(() => {});
}

async function swapInChanges() {
  queued = false;
  const address = new URL(location);
  if (transcript) address.searchParams.set("refresh", "true");
  const response = await fetch(address);
  if (!response.ok) return;
  const page = parse(await response.text());
  // A part that is replaced between a press and its release would swallow the click.
  if (pressed) return void setTimeout(refresh, 200);
  const focused = document.activeElement?.id;
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    const isSelected = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
    if (!fresh || isSelected || fresh.innerHTML === served.get(part.id)) continue;
    served.set(part.id, fresh.innerHTML);
    part.replaceWith(fresh);
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function showConnection(problem) {
  $("#connection").className = `state ${problem ? "failed" : "completed"}`;
  $("#connection").textContent = problem ? "Disconnected" : "Live";
  $("#offline").hidden = !problem;
  $("#offline").textContent = problem ?? "";
  document.body.classList.toggle("stale", Boolean(problem));
}

let changes;

// A browser has only six connections to a host, so a hidden tab holds none.
function connect() {
  changes?.close();
  transcript?.close();
  if (document.hidden) return;
  transcript?.follow();
  changes = new EventSource("/api/events");
  changes.onmessage = () => {
    showConnection(null);
    refresh();
  };
  changes.onerror = () => {
    const refused = changes.readyState === EventSource.CLOSED;
    showConnection(
      refused
        ? "You are no longer signed in. Reload this page to sign in."
        : "drover does not answer, so this page may be out of date. It will reconnect by itself.",
    );
    if (refused) setTimeout(connect, 5000);
  };
}

// Actions

let toastTimer;

function toast(text, failed) {
  Object.assign($("#toast"), { textContent: text, className: failed ? "failed" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), failed ? 15000 : 4000);
}

function describeReload({ added, removed, changed, settings, variables, atNextStart }) {
  const lines = [
    ...added.map((agent) => `Added ${agent}`),
    ...removed.map((agent) => `Removed ${agent}`),
    ...changed.map(({ agent, keys }) => `Changed ${agent}: ${keys.join(", ")}`),
    ...changed.flatMap(({ agent, loosened }) => loosened.map((how) => `Sandbox of ${agent} LOOSENED: ${how}`)),
    ...[...settings, ...variables].map((key) => `Changed ${key}`),
    ...atNextStart.map((key) => `${key} takes effect only at the next start`),
  ];
  return ["Reloaded.", ...(lines.length ? lines : ["Nothing changed."])].join("\n");
}

// Sends what the button asks for, and returns whether that was done. A new job is opened.
async function post(button, body) {
  if (button.ariaBusy) return false;
  button.ariaBusy = "true";
  try {
    const headers = { "content-type": "application/json", "drover-key": localStorage.getItem("key") };
    const request = { method: "POST", headers, body: JSON.stringify(body) };
    const { error, job, changes } = await (await fetch(button.dataset.post, request)).json();
    const problems = (error?.problems ?? []).map(({ file, line, message }) => `${file}:${line ?? 1}: ${message}`);
    if (error) toast([error.message, ...problems].join("\n"), true);
    else if (changes) toast(describeReload(changes));
    else if (button.dataset.done) toast(button.dataset.done);
    else location.assign(`/jobs/${job.id}`);
    return !error;
  } catch {
    toast("drover does not answer.", true);
    return false;
  } finally {
    button.ariaBusy = null;
  }
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-post]");
  if (button && !button.form) post(button, { agent: button.dataset.agent, schedule: button.dataset.schedule });
});

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id === "sign-out") localStorage.removeItem("key");
  const button = $("button[data-post]", form);
  if (!button) return;
  event.preventDefault();
  const box = $("textarea", form);
  const text = box.value;
  const body = { [button.dataset.field]: text.trim() || box.required ? text : undefined, fresh: form.elements.fresh?.checked };
  if ((await post(button, body)) && box.value === text) box.value = "";
});

addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
});

addEventListener("pointerdown", () => (pressed = true));
for (const release of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(release, () => (pressed = false));
document.addEventListener("visibilitychange", connect);
setInterval(refresh, 20000);

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}
localize(document);
for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, part.innerHTML);
const transcript = $("#transcript") && new Transcript($("#transcript"), parse);
connect();

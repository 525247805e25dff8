// Pages work without this. It keeps them live, loads steps, and sends forms without losing your place.

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
// fetch refuses a URL that holds a name and a password, as the page's own address may.
const here = (path) => new URL(path, location.origin);

// What the reader has done to a page, which a newer copy of it must not undo.
const READERS = new Set(["open", "hidden", "aria-expanded", "aria-busy", "data-loaded", "style"]);

/** Make `old` like `fresh` in place, so that focus, scrolling and typed text stay. */
function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS.has(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!old.hasAttribute("data-keep")) mergeChildren(old, fresh);
}

function mergeChildren(old, fresh) {
  const keyOf = (node) => (node.getAttribute?.("id") ? `#${node.getAttribute("id")}` : node.nodeName);
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) merge(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving an element would take the focus from it, so the others move around the one that has it.
  const held = wanted.findIndex((node) => node.contains(document.activeElement));
  let next = old.firstChild;
  wanted.forEach((node, index) => {
    if (node === next || index === held) next = node.nextSibling;
    else old.insertBefore(node, next);
  });
}

function showLocalTimes(root) {
  for (const time of all("time[datetime]", root)) {
    const date = new Date(time.dateTime);
    const today = new Date();
    const day = date.toDateString() === today.toDateString() ? { second: "2-digit" } : { month: "short", day: "numeric" };
    const year = date.getFullYear() === today.getFullYear() ? {} : { year: "numeric" };
    time.title = time.textContent;
    time.textContent = date.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...day, ...year });
  }
}

async function read(response) {
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  const page = new DOMParser().parseFromString(text, "text/html");
  showLocalTimes(page);
  return page;
}

function say(id, text, kind = "") {
  const box = one(`#${id}`);
  Object.assign(box, { textContent: text, hidden: !text, className: kind });
  clearTimeout(box.timer);
  if (id === "notice" && !kind) box.timer = setTimeout(() => (box.hidden = true), 3000 + 60 * text.length);
}

const explain = (error) => (error instanceof TypeError ? "The server does not answer." : error.message);

// Live pages ask again, since a run may be in another process. A slow page asks less often.

let etag = "";
let timer;
let newest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  const began = performance.now();
  if (!document.hidden) {
    try {
      const response = await fetch(here(location.pathname + location.search), { headers: { "If-None-Match": etag } });
      if (response.status === 401) return say("offline", "Your token is no longer valid; reload the page.", "failed");
      const page = response.status === 304 ? null : await read(response);
      if (page && turn === newest) {
        etag = response.headers.get("ETag");
        merge(one("#page"), one("#page", page));
        narrowSteps();
        all("details[data-src][open]").forEach(loadStep);
      }
      say("offline", "");
    } catch (error) {
      say("offline", `Not up to date. ${explain(error)}`, "failed");
    }
  }
  if (turn === newest) schedule(4 * (performance.now() - began));
}

function schedule(leastMs) {
  const seconds = Number(one("#page").dataset.live);
  if (seconds) timer = setTimeout(refresh, Math.max(1000 * seconds, leastMs));
}

// Steps

async function loadStep(details) {
  const { src, state, loaded } = details.dataset;
  if (loaded === state) return;
  details.dataset.loaded = state;
  try {
    mergeChildren(one(".detail", details), one(".detail", await read(await fetch(here(src)))));
  } catch (error) {
    delete details.dataset.loaded;
    say("notice", explain(error), "failed");
  }
}

function narrowSteps() {
  const words = one("#find-steps")?.value.trim().toLowerCase() ?? "";
  const onlyErrors = one("#only-errors")?.checked;
  const isFiltered = Boolean(words || onlyErrors);
  let foldedAt = Infinity;
  for (const line of all(".line")) {
    const depth = Number(line.dataset.depth);
    if (depth <= foldedAt) foldedAt = one(":scope > .fold[aria-expanded=false]", line) ? depth : Infinity;
    line.hidden = isFiltered
      ? (onlyErrors && !line.matches(".failed")) || !one("summary", line).textContent.toLowerCase().includes(words)
      : depth > foldedAt;
  }
  for (const pause of all(".pause")) pause.hidden = isFiltered || pause.nextElementSibling.hidden;
  for (const section of all(".section")) section.hidden = !one(".line:not([hidden])", section);
}

function openLinkedStep() {
  const line = document.getElementById(location.hash.slice(1));
  if (!line?.matches(".line")) return;
  line.hidden = line.parentElement.hidden = false;
  one("details", line).open = true;
  line.scrollIntoView();
  one("summary", line).focus();
}

// Forms

async function send(form, button) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(here(button?.getAttribute("formaction") ?? form.getAttribute("action")), {
      method: "POST",
      headers: { Accept: "application/json" },
      body: new URLSearchParams(new FormData(form)),
    });
    if (!response.ok) throw new Error(await response.text());
    const done = await response.json();
    form.reset();
    if ("follow" in form.dataset) return location.assign(done.location);
    form.closest(".menu")?.removeAttribute("open");
    say("notice", done.message);
    await refresh();
  } catch (error) {
    say("notice", explain(error), "failed");
  } finally {
    form.ariaBusy = null;
  }
}

function pointAtFault(editor) {
  const before = editor.value.split("\n").slice(0, editor.dataset.line - 1);
  const at = before.reduce((sum, line) => sum + line.length + 1, editor.dataset.column - 1);
  editor.setSelectionRange(at, at);
  editor.focus();
}

function moveFocus(by) {
  const items = all("[data-item]").filter((item) => item.checkVisibility());
  const row = document.activeElement.closest(".line, tr, .entry, .batch, .turn");
  const at = items.findIndex((item) => row?.contains(item));
  items[at < 0 ? 0 : at + by]?.focus();
}

const closeMenus = (but) => all(".menu[open]").forEach((menu) => (menu.open = menu.contains(but)));

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("toggle", ({ target }) => target.open && target.dataset.src && loadStep(target), true);

document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  if (target.matches("#notice")) say("notice", "");
  if (target.closest("a")?.getAttribute("href") === location.hash) openLinkedStep();
  if (target.matches(".fold")) {
    target.ariaExpanded = target.ariaExpanded === "false";
    narrowSteps();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("#find-steps, #only-errors")) narrowSteps();
  if (target.matches("[data-all]")) all("td [type=checkbox]", target.form).forEach((box) => (box.checked = target.checked));
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isTyping = target.matches("textarea, select, input:not([type=checkbox])");
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) target.form.requestSubmit();
  else if (key === "Escape") {
    one(".menu[open] > summary")?.focus();
    closeMenus(null);
    say("notice", "");
    return;
  } else if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  else if (key === "j" || key === "k") moveFocus(key === "j" ? 1 : -1);
  else if (key === "/" && one("[data-find]")) one("[data-find]").focus();
  else return;
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => Number(one("#page").dataset.live) && refresh());
window.addEventListener("hashchange", openLinkedStep);

showLocalTimes(document);
narrowSteps();
openLinkedStep();
all("textarea[data-line]").forEach(pointAtFault);
const [arrival] = performance.getEntriesByType("navigation");
schedule(4 * (arrival.responseStart - arrival.requestStart));

// Refreshes the page in place, shows times in the reader's zone, and adds keys and tooltips.
// The server renders everything, so the pages also work without this script.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// This runs before the page is drawn, so the other theme never flashes.
root.classList.add("has-script");
root.dataset.theme = localStorage.getItem("perennial.theme") ?? "";

// Times

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const date = { month: "short", day: "numeric" };
const formats = {
  minute: new Intl.DateTimeFormat([], clock),
  day: new Intl.DateTimeFormat([], { ...date, ...clock }),
  today: new Intl.DateTimeFormat([], { ...clock, second: "2-digit" }),
  moment: new Intl.DateTimeFormat([], { ...date, ...clock, second: "2-digit" }),
  full: new Intl.DateTimeFormat([], { year: "numeric", ...date, ...clock, second: "2-digit", timeZoneName: "short" }),
};

function localizeTimes(page) {
  const now = new Date();
  for (const element of all("time[datetime]", page)) {
    const time = new Date(element.dateTime);
    let format = element.dataset.format;
    if (format === "moment" && time.toDateString() === now.toDateString()) format = "today";
    if (format === "moment" && Math.abs(time - now) > 180 * 86400e3) format = "full";
    element.title = formats.full.format(time);
    if (format in formats) element.textContent = formats[format].format(time);
  }
}

// Refreshing. The new page is merged into the old, so that focus, scrolling, selection and typing stay as they are.

let pointer = { target: null, movedAt: 0 };

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

// A list's rows must not shift while the reader is aiming at one, or has ticked or selected some.
function keepsItsRows(list) {
  if (!list.matches("tbody, .items")) return false;
  const isAimedAt = list.contains(pointer.target) && Date.now() - pointer.movedAt < 4000;
  return isAimedAt || isSelected(list) || list.querySelector(":checked") !== null;
}

function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) old.nodeValue = fresh.nodeValue;
  } else if (!old.matches("input:not([type=hidden]), select, textarea, [data-keep]") && !old.isEqualNode(fresh)) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    mergeChildren(old, fresh);
  }
}

// Pairs children by their `data-key` or `id`, and those with neither by their order among those of the same tag.
function keyed(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, node];
  }));
}

function mergeChildren(old, fresh) {
  const had = keyed(old);
  const wanted = keyed(fresh);
  for (const [key, node] of had) if (wanted.has(key)) merge(node, wanted.get(key));
  if (keepsItsRows(old)) return;
  for (const [key, node] of had) if (!wanted.has(key)) node.remove();
  let next = old.firstChild;
  for (const [key, freshNode] of wanted) {
    const node = had.get(key) ?? freshNode;
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

let latestRefresh = 0;

async function refresh() {
  const number = ++latestRefresh;
  let trouble = "";
  try {
    const options = { headers: { "Perennial-Refresh": "1" }, signal: AbortSignal.timeout(15000) };
    const response = await fetch(location.href, options);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (number !== latestRefresh) return;
    if (response.status === 401) trouble = "You have been signed out. Reload the page to sign in.";
    else if (!fresh.body.dataset.refresh) trouble = fresh.querySelector("#cause")?.textContent ?? "The web view does not answer.";
    else show(fresh);
  } catch {
    trouble = "The web view does not answer.";
  }
  byId("stale").hidden = !trouble;
  byId("stale-cause").textContent = trouble;
}

function show(fresh) {
  const focused = document.activeElement;
  localizeTimes(fresh);
  document.title = fresh.title;
  for (const id of ["sections", "main"]) merge(byId(id), fresh.getElementById(id));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
  countTicks();
}

const isLive = () => sessionStorage.getItem("perennial.paused") === null;

async function keepRefreshing(seconds) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (isLive() && !document.hidden) await refresh();
  }
}

function showLive() {
  byId("live").setAttribute("aria-pressed", isLive());
  byId("live-label").textContent = isLive() ? "Live" : "Paused";
}

// Ticking rows

function countTicks() {
  const count = all(".pick input[name]:checked").length;
  for (const button of all("[data-needs-ticks]")) button.disabled = !count;
  for (const label of all("[data-tick-count]")) label.textContent = count ? `${count} selected` : "Select all";
}

// Events

const clicks = {
  theme() {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("perennial.theme", root.dataset.theme);
  },
  live() {
    if (isLive()) sessionStorage.setItem("perennial.paused", "");
    else sessionStorage.removeItem("perennial.paused");
    showLive();
  },
  dismiss(button) {
    button.closest(".toast").remove();
  },
  tickAll(box) {
    for (const each of all(".pick input[name]")) each.checked = box.checked;
  },
};

addEventListener("click", (event) => {
  const control = event.target.closest("[data-click]");
  if (control) clicks[control.dataset.click](control);
  countTicks();
});

addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

// A filter that applies as the reader types. It goes into the URL, so the view can still be shared.
let typing;
addEventListener("input", (event) => {
  if (!event.target.matches("[data-instant]")) return;
  const url = new URL(location);
  if (event.target.value) url.searchParams.set(event.target.name, event.target.value);
  else url.searchParams.delete(event.target.name);
  history.replaceState(null, "", url);
  pointer.target = null;
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
});

// Leaves empty filters out of the URL.
addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (!value) formData.delete(name);
}, true);

// An action leads back to its page. Note the reader's place, and ignore a second click meanwhile.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.submitter?.hasAttribute("aria-busy")) return event.preventDefault();
  event.submitter?.setAttribute("aria-busy", "true");
  if (document.body.dataset.refresh) {
    const row = event.target.closest("[data-key]")?.dataset.key;
    sessionStorage.setItem("perennial.place", JSON.stringify({ url: location.href, top: scrollY, row }));
  }
});

addEventListener("pageshow", () => all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy")));

function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem("perennial.place"));
  if (place?.url !== location.href) return;
  sessionStorage.removeItem("perennial.place");
  scrollTo(0, place.top);
  all("[data-key]").find((row) => row.dataset.key === place.row)?.querySelector("a")?.focus({ preventScroll: true });
}

addEventListener("pointermove", (event) => {
  pointer = { target: event.target, movedAt: Date.now() };
  const owner = event.target.closest?.("[data-tip]");
  const tip = byId("tip");
  if (!tip) return;
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = `${formats.moment.format(new Date(owner.dataset.at))}\n${owner.dataset.tip}`;
  tip.style.left = `${Math.max(8, Math.min(event.clientX - tip.offsetWidth / 2, root.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 14}px`;
});

// `/` searches, `j` and `k` move between rows, and `g` and then a section's first letter goes to that section.
let previousKey = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (previousKey === "g") {
    all("#sections a").find((link) => link.dataset.letter === event.key)?.click();
  } else if (event.key === "/") {
    event.preventDefault();
    (document.querySelector("main input[type=search]") ?? byId("search"))?.select();
  } else if (event.key === "j" || event.key === "k") {
    const rows = all("main tbody tr, main .items > li").filter((row) => row.querySelector("a.name"));
    const current = rows.findIndex((row) => row.contains(document.activeElement));
    rows[Math.max(0, current + (event.key === "j" ? 1 : -1))]?.querySelector("a.name").focus();
  }
  previousKey = event.key;
});

// A link from a terminal has a code after `#`, which signs its reader in.
function signInByLink() {
  const code = byId("code");
  if (!code || !/^#[0-9a-f]+$/.test(location.hash)) return;
  code.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  code.form.submit();
}

addEventListener("hashchange", signInByLink);

addEventListener("DOMContentLoaded", () => {
  signInByLink();
  localizeTimes(document);
  countTicks();
  returnToPlace();
  setTimeout(() => all(".toast.good").forEach((toast) => toast.remove()), 10000);
  if (document.body.dataset.refresh) {
    showLive();
    keepRefreshing(Number(document.body.dataset.refresh));
  }
});

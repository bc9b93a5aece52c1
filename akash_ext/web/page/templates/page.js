"use strict";
// Keeps the page current by changing only what differs, so that what the reader has opened,
// typed, selected or scrolled to stays. Without an answer it says so, and nothing stays green.
const REFRESH_MS = 3000;
const STALE_MS = 4000;
const GIVE_UP_MS = 15000;
const SILENT = "akash-ext does not answer";
let answeredAt = Date.now();
let next;

const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unmatched = new Map([...old.childNodes].map((child) => [keyOf(child), []]));
  for (const child of old.childNodes) unmatched.get(keyOf(child)).push(child);
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  // Moving an element would cost its selection and focus; the space between elements has none.
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    while (kept && place !== kept && place?.nodeType === Node.TEXT_NODE) place = place.nextSibling;
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

// Keeps the scroll position, anchored to the topmost visible element that survives the change.
function keepingPlace(change) {
  const inView = [...document.querySelectorAll("h2, [data-key]")]
    .map((element) => [element, element.getBoundingClientRect()])
    .filter(([, box]) => box.height && box.bottom > 0);
  const atTop = scrollY === 0;
  change();
  const [element, box] = inView.find(([each]) => each.isConnected) ?? [];
  if (element && !atTop) scrollBy(0, element.getBoundingClientRect().top - box.top);
}

function markStale() {
  keepingPlace(() => {
    document.body.className = "outdated";
    document.getElementById("stale").hidden = false;
    document.getElementById("ages").textContent = "";
    Object.assign(document.querySelector("h1"), { className: "critical", textContent: SILENT });
  });
  document.title = SILENT;
}

async function refresh() {
  next = null;
  // The machine has slept, or the tab was in the background.
  if (!document.hidden && Date.now() - answeredAt > REFRESH_MS + STALE_MS) markStale();
  const late = setTimeout(markStale, STALE_MS);
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.querySelector("main#akash-ext");
    if (!fresh) throw new Error("something else answered");
    keepingPlace(() => {
      patch(document.querySelector("main"), fresh);
      document.body.className = page.body.className;
      document.getElementById("stale").hidden = true;
    });
    document.title = page.title;
    answeredAt = Date.now();
  } catch {
    markStale();
  }
  clearTimeout(late);
  next = setTimeout(refresh, REFRESH_MS);
}

document.addEventListener("visibilitychange", () => {
  if (document.hidden || next === null) return;
  clearTimeout(next);
  refresh();
});
next = setTimeout(refresh, REFRESH_MS);
setInterval(() => {
  document.querySelector("#stale span").textContent = Math.round((Date.now() - answeredAt) / 1000);
}, 1000);

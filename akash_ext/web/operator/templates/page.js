"use strict";
// Swaps in a fresh copy of the page, keeping what the reader has opened, focused or selected.
const REFRESH_MS = 3000;
const TIMEOUT_MS = 10000;

function show(fresh) {
  const before = new Map([...document.querySelectorAll("details")].map((d) => [d.dataset.key, d]));
  const focusable = () => [...document.querySelectorAll("a, summary")];
  const focused = focusable().indexOf(document.activeElement);
  for (const details of fresh.querySelectorAll("details")) {
    details.open = before.get(details.dataset.key)?.open ?? false;
  }
  document.querySelector("main").replaceWith(fresh);
  focusable()[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const reply = await fetch(location.pathname, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.querySelector("main");
    if (!fresh) throw new Error("something else answered");
    document.title = page.title;
    if (getSelection().isCollapsed) show(fresh);
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);

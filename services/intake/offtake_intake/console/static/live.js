// Keeps a page up to date: fetches it again, and swaps in the parts marked data-live.

const EVERY_MS = 1500;
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
let paused = false;

// Makes `old` hold what `fresh` does, without touching the element that has the focus.
// Returns false if something had to be left as it was.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return true;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(old, true)) return false;
  if (old === document.activeElement) return false;

  const nodes = [...fresh.childNodes];
  const kept = [...old.children].find((child) => child.contains(document.activeElement));
  if (!kept) {
    old.replaceChildren(...nodes);
    return true;
  }
  const twin = kept.id
    ? [...fresh.children].find((child) => child.id === kept.id)
    : fresh.children[[...old.children].indexOf(kept)];
  if (twin?.tagName !== kept.tagName) {
    // A form that has gone offers what can no longer be done, so it cannot stay for the focus.
    if (kept.tagName === "FORM") old.replaceChildren(...nodes);
    return kept.tagName === "FORM";
  }
  for (const node of [...old.childNodes]) if (node !== kept) node.remove();
  kept.before(...nodes.slice(0, nodes.indexOf(twin)));
  kept.after(...nodes.slice(nodes.indexOf(twin) + 1));
  return update(kept, twin);
}

// Returns whether there may be more to come.
async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
  if (reply.redirected || reply.status === 404) {
    stale.textContent = reply.redirected ? "You are signed out. Reload to sign in." : "This has been removed.";
    return false;
  }
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  stale.textContent = "";
  const parts = [...document.querySelectorAll("[data-live]")];
  // A form that is being sent must stay in the page.
  const still = paused || document.querySelector("form[aria-busy]");
  const done = parts.map((part) => !still && update(part, page.getElementById(part.id)));
  return page.body.hasAttribute("data-changing") || done.includes(false);
}

if (document.body.hasAttribute("data-changing")) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
  });
  for (let more = true; more; ) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (paused || document.hidden) continue;
    try {
      more = await refresh();
    } catch {
      stale.textContent = "The service is not answering, so this page may be out of date.";
    }
  }
  pause.hidden = pause !== document.activeElement;
}

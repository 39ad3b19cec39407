// All that a reader chooses is in the address, and the page is drawn from the address alone.
// It is in the fragment, which works on a file, and leaves a server's or a signed link's query be.

const address = () => new URLSearchParams(location.hash.slice(1));
const followers = [];
const follow = () => followers.forEach((draw) => draw(address()));

// An empty value takes a name out.
function go(changes, { replace = false } = {}) {
  const wanted = Object.entries({ ...Object.fromEntries(address()), ...changes });
  const fragment = String(new URLSearchParams(wanted.filter(([, value]) => value)));
  // Relative, because the browser refuses a whole address that lacks the key which the page's has.
  if (fragment !== location.hash.slice(1)) history[replace ? "replaceState" : "pushState"](null, "", `#${fragment}`);
  follow();
}

const showSection = () => byId(address().get("section"))?.scrollIntoView();

// A link names only its own part of the address, so that a click keeps the rest.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const changes = Object.fromEntries(new URLSearchParams(link.hash.slice(1)));
  go(changes.view ? { q: "", owner: "", cause: "", ...changes } : changes);
  if (changes.section) showSection();
});
addEventListener("hashchange", follow);
addEventListener("pageshow", follow); // by then the browser has put back what the controls held
addEventListener("DOMContentLoaded", () => {
  follow();
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") showSection();
});

// The choice of branch and period. The server makes each page anew, and a file holds those it offers.

const CHOICES = ["branch", "days"];
const scope = byId("scope");
const chosenIn = (part) => CHOICES.map((name) => new URLSearchParams(part.slice(1)).get(name) ?? "");

function showHeldView([branch, days]) {
  const held = [...document.querySelectorAll("template.view")].filter((view) => view.dataset.branch === branch);
  // A period that leaves out no run is the whole history.
  const view = held.find((each) => each.dataset.days === days) ?? held.find((each) => !each.dataset.days);
  if (view) byId("content").replaceChildren(view.content);
  else if (branch) {
    const missing = byId("view-not-held").content;
    const offer = [...byId("branch").options].find((option) => option.value === branch);
    missing.querySelector(".command").hidden = !offer;
    missing.querySelector("pre").textContent = offer?.dataset.command ?? "";
    byId("content").replaceChildren(missing);
  }
}

function setUpChoices() {
  const served = "repo" in scope.dataset;
  const chosen = chosenIn(served ? location.search : location.hash);
  const selects = CHOICES.map(byId);
  const showChoices = () => selects.forEach((select, n) => select.disabled || (select.value = chosen[n]));
  const query = new URLSearchParams(location.search);
  if (served && scope.dataset.repo) {
    // So that a link to this page still means this repository once the server has a second.
    query.set("repo", scope.dataset.repo);
    query.delete("test");
    history.replaceState(null, "", `?${query}${location.hash}`);
  } else if (!served) {
    showHeldView(chosen);
    followers.push(() => String(chosenIn(location.hash)) === String(chosen) || location.reload());
  }
  showChoices();
  addEventListener("pageshow", showChoices);
  for (const select of selects) {
    select.addEventListener("change", () => {
      if (!served) return go({ [select.id]: select.value });
      if (select.value) query.set(select.id, select.value);
      else query.delete(select.id);
      location.search = query;
    });
  }
}

setUpChoices();
for (const link of document.querySelectorAll("nav a")) link.hidden = !byId(link.hash.split("=")[1]);
// Behind a proxy, only the browser knows the server's address.
for (const command of document.querySelectorAll("#empty[data-served] pre")) {
  command.textContent = command.textContent.replace("--url URL", `--url ${location.origin}${location.pathname}`);
}

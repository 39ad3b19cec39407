// The panel of the test that the address names.

const panel = byId("detail");
let opened = null;

function figures(test) {
  const [flaky, commits] = test.commits;
  const [failures, runs] = test.runs;
  const tally = `${failures} of ${counted(runs, test.inRounds ? "round" : "run")}`;
  return [
    commits ? ["Score", test.score.toFixed(2), `flaky on\n${flaky} of ${counted(commits, "commit")}`] : ["Score", "–", "no run has\na commit"],
    ["Fails", percent(test.failureRate), `${tally}\n95%: ${test.interval.map(percent).join("–")}`],
    ["Flip rate", test.flipRate.toFixed(2), counted(test.flips, "flip")],
    ["Priority", test.priority, test.urgency + (test.advice ? `\nadvice: ${test.advice}` : "")],
  ].map(([label, value, note]) =>
    element("div", "card", element("h3", "", label), element("strong", "", value), element("p", "", note)),
  );
}

function briefRecord(test) {
  const rest = element("p", "note", element("code", "", "flakedetect show TEST"), " has the rest.");
  const legend = element("p", "note", "A tall mark is a failure, and the newest is on the right.");
  return element("div", "", element("h3", "", "Recent outcomes"), strip(test.strip), legend, rest);
}

function showTest(chosen) {
  const id = chosen.get("test");
  if (id === opened) return;
  opened = id;
  if (id === null) return panel.close();
  const test = tests.find((each) => each.id === id);
  const part = (name) => byId(`${name}-${test?.rank}`)?.content.cloneNode(true);
  byId("detail-name").replaceChildren(...nameParts(id));
  byId("detail-badges").replaceChildren(...badges(test?.state, test?.quarantine, test?.flagged && "flagged"));
  byId("detail-state").textContent =
    test?.summary ?? "This report has no such test. It may have been renamed, or not have run on these days and branches.";
  byId("detail-answers").replaceChildren(part("answers") ?? "");
  byId("detail-figures").replaceChildren(...(test?.runs[1] ? figures(test) : []));
  byId("detail-body").replaceChildren(test ? (part("record") ?? briefRecord(test)) : "");
  if (!panel.open) panel.showModal();
  if (!panel.contains(document.activeElement)) byId("close").focus();
  panel.scrollTop = 0;
}

const closeTest = () => go({ test: "" });
followers.push(showTest);
byId("close").addEventListener("click", closeTest);
panel.addEventListener("cancel", closeTest);
// The dialog itself is hit only on its backdrop. A selection may end there, but begins inside.
let pressed;
panel.addEventListener("pointerdown", ({ target }) => (pressed = target));
panel.addEventListener("pointerup", ({ target }) => (pressed = pressed === target ? target : null));
panel.addEventListener("click", () => pressed === panel && closeTest());

// What every page does: the theme, and Copy. Users' text only ever enters a page as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const THEME_KEY = "flakedetect-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function keptTheme(choice) {
  try {
    if (choice) localStorage.setItem(THEME_KEY, choice);
    return localStorage.getItem(THEME_KEY);
  } catch {
    return choice; // a sandboxed viewer has no storage
  }
}

function showTheme(choice) {
  const theme = keptTheme(choice) ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  // Over plain HTTP there is no navigator.clipboard, but the older way works.
  const copied = await (navigator.clipboard?.writeText(command.textContent) ?? Promise.reject()).then(
    () => true,
    () => document.execCommand("copy"),
  );
  for (const other of document.querySelectorAll(".copy")) other.textContent = "Copy";
  button.textContent = copied ? "Copied" : "Selected";
}

showTheme();
prefersDark.addEventListener("change", () => showTheme());
addEventListener("pageshow", () => showTheme());
byId("theme").addEventListener("click", () => {
  showTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
});
document.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));

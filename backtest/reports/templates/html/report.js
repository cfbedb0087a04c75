"use strict";
// The page is complete without this script, which adds the filters. It writes text only, never markup.
const words = document.getElementById("words");
const rule = document.getElementById("rule");
const fires = [...document.querySelectorAll(".fire")].map((node) => ({
  node,
  text: `${node.querySelector("summary").textContent} ${node.dataset.words}`.toLowerCase(),
}));

function filter() {
  const wanted = words.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { node, text } of fires) {
    const ofRule = !rule.value || node.dataset.rule === rule.value;
    node.hidden = !(ofRule && wanted.every((word) => text.includes(word)));
    if (!node.hidden) shown += 1;
  }
  document.getElementById("shown").textContent = `${shown} of ${fires.length} shown`;
  document.getElementById("no-match").hidden = shown > 0;
  document.querySelector(".list").hidden = shown === 0;
}

if (fires.length) {
  const filters = document.querySelector(".filters");
  filters.hidden = false;
  filters.addEventListener("input", filter);
  // A browser may restore the fields' values after this script has run.
  addEventListener("pageshow", filter);
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (!link) return;
  if (link.dataset.rule) {
    words.value = "";
    rule.value = link.dataset.rule;
    filter();
  }
  const destination = document.getElementById(link.hash.slice(1));
  if (destination instanceof HTMLDetailsElement) destination.open = true;
});

// Zoom, search and details for the flame graph. Names only ever pass through textContent.
"use strict";
const CHARACTER_WIDTH = 7.3;
// Positions are percentages rounded to five places.
const ROUNDING = 3e-5;
const byId = (id) => document.getElementById(id);

const frames = Array.from(byId("frames").children, (element) => {
  const [name, details] = element.querySelector("title").textContent.split("\n");
  const [left, width, top] = ["x", "width", "y"].map((key) => parseFloat(element.getAttribute(key)));
  return { element, label: element.querySelector("text"), name, details, left, width, top };
});
const frameOf = new Map(frames.map((frame) => [frame.element, frame]));
const target = (event) => frameOf.get(event.target.closest("svg"));
let zoomed = frames[0];

const contains = (outer, inner) =>
  outer.left - ROUNDING <= inner.left && inner.left + inner.width <= outer.left + outer.width + ROUNDING;

function fit(text, pixels) {
  const maxLength = Math.floor((pixels - 6) / CHARACTER_WIDTH);
  if (text.length <= maxLength) return text;
  return maxLength < 3 ? "" : text.slice(0, maxLength - 1) + "…";
}

function zoom(chosen) {
  zoomed = chosen;
  const pixels = byId("frames").width.baseVal.value;
  for (const frame of frames) {
    const isCaller = frame.top < chosen.top;
    const isShown = isCaller ? contains(frame, chosen) : contains(chosen, frame);
    frame.element.classList.toggle("hidden", !isShown);
    frame.element.classList.toggle("caller", isCaller);
    if (!isShown) continue;
    const width = isCaller ? 1 : frame.width / chosen.width;
    frame.element.setAttribute("x", `${isCaller ? 0 : (100 * (frame.left - chosen.left)) / chosen.width}%`);
    frame.element.setAttribute("width", `${100 * width}%`);
    frame.label.textContent = fit(frame.name, width * pixels);
  }
  byId("reset").classList.toggle("hidden", chosen === frames[0]);
}

// C++ names are full of what a regular expression treats specially, so plain text matches too.
function matcher(query) {
  const isInside = (name) => name.includes(query);
  try {
    const pattern = new RegExp(query, "i");
    return (name) => isInside(name) || pattern.test(name);
  } catch {
    return isInside;
  }
}

function search(query) {
  const matches = matcher(query);
  const found = frames.slice(1).filter((frame) => frame.element.classList.toggle("match", query !== "" && matches(frame.name)));
  // A match inside a match counts once.
  let share = 0;
  let covered = 0;
  for (const { left, width } of found.sort((a, b) => a.left - b.left)) {
    share += Math.max(0, left + width - Math.max(left, covered));
    covered = Math.max(covered, left + width);
  }
  byId("matched").textContent = query === "" ? "" : `Matched ${share.toFixed(1)}%`;
}

byId("frames").addEventListener("click", (event) => zoom(target(event) ?? zoomed));
byId("frames").addEventListener("mouseover", (event) => {
  const frame = target(event);
  if (frame) byId("details").textContent = `${fit(frame.name, window.innerWidth / 2)}: ${frame.details}`;
});
byId("frames").addEventListener("mouseout", () => (byId("details").textContent = ""));
byId("reset").addEventListener("click", () => zoom(frames[0]));
byId("search").addEventListener("input", (event) => search(event.target.value));
window.addEventListener("resize", () => zoom(zoomed));
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoom(frames[0]);
  if (event.key === "f" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("search").focus();
  }
});
zoom(zoomed);

"use strict";
// Only what is on show is drawn, so the page opens as quickly for thousands of students as for thirty.
const PAGE = 15, NAMED = 4, [HELP, THIN, SECURE] = [0, 2, 3];
const { skills, standings, students } = JSON.parse(document.getElementById("listed").textContent);
const [search, skillChoice, standingChoice, more, shown] =
  ["name", "skill", "standing", "more", "shown"].map((id) => document.getElementById(id));
const list = document.querySelector("#list tbody");
let limit = PAGE;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children); // a string becomes text, never markup
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const tag = (standing, text) => html("span", { class: `tag s${standing}` }, text);

function chart(path) {
  const answers = Array.from({ length: path.length / 4 }, (_, n) => path.slice(4 * n, 4 * n + 4));
  const x = (n) => 32 + (160 * n) / Math.max(answers.length - 1, 1), y = (percent) => 88 - 0.8 * percent;
  const line = (part) => answers.map((answer, n) => `${x(n)},${y(answer[part])}`);
  const picture = svg("svg", { viewBox: "0 0 200 96", role: "img", "aria-label": "Mastery after each answer" });
  for (const level of [0, 50, 100]) {
    picture.append(
      svg("line", { x1: 28, x2: 196, y1: y(level), y2: y(level), stroke: "#e7e9ed" }),
      svg("text", { x: 25, y: y(level) + 3, "text-anchor": "end", fill: "#596070" }, `${level}%`));
  }
  if (answers[0][2] >= 0) {
    const points = [...line(2), ...line(3).reverse()].join(" ");
    const stroke = answers.length > 1 ? "none" : "#2166ac";
    picture.append(svg("polygon", { points, fill: "#2166ac", stroke, "stroke-width": 6, opacity: 0.18 }));
  }
  const points = [line(1)[0], ...line(1)].join(" ");
  picture.append(svg("polyline", { points, fill: "none", stroke: "#2166ac", "stroke-width": 2, "stroke-linecap": "round" }));
  answers.forEach(([right], n) =>
    picture.append(svg("circle", { cx: x(n), cy: y(100 * right), r: 2, fill: right ? "#2166ac" : "#d6540d" })));
  return picture;
}

function card([skill, standing, answers, right, mean, lower, upper, path]) {
  const range = lower < 0 ? "" : ` (${lower}% to ${upper}%)`;
  return html("div", {},
    html("strong", {}, skills[skill]), " ", tag(standing, standings[standing]),
    html("div", { class: "quiet" }, `${right} of ${answers} right. Chance now: ${mean}%${range}.`),
    path ? chart(path) : "");
}

function named(cells, standing) {
  const names = cells.filter((cell) => cell[1] === standing).map((cell) => skills[cell[0]]);
  const rest = names.length > NAMED ? ` and ${names.length - NAMED} more` : "";
  return html("td", {}, ...names.slice(0, NAMED).map((name) => tag(standing, name)), rest);
}

function row([name, cells]) {
  const button = html("button", { class: "name", "aria-expanded": false }, name);
  const secure = `${cells.filter((cell) => cell[1] === SECURE).length} of ${cells.length}`;
  const summary = html("tr", {},
    html("td", {}, button), named(cells, HELP), named(cells, THIN), html("td", { class: "number" }, secure));
  summary.toggle = button.onclick = () => {
    const open = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !open);
    if (open) summary.nextSibling.remove();
    else summary.after(html("tr", {}, html("td", { colspan: 4 }, html("div", { class: "cards" }, ...cells.map(card)))));
  };
  return summary;
}

function show() {
  const fits = (choice, value) => choice.value === "" || Number(choice.value) === value;
  const wanted = search.value.trim().toLowerCase();
  const found = students.filter(([name, cells]) => name.toLowerCase().includes(wanted)
    && cells.some((cell) => fits(skillChoice, cell[0]) && fits(standingChoice, cell[1])));
  found.sort(([a], [b]) => (b.toLowerCase() === wanted) - (a.toLowerCase() === wanted));
  list.replaceChildren(...found.slice(0, limit).map(row));
  if (found[0]?.[0].toLowerCase() === wanted) list.firstChild.toggle();
  shown.textContent = `Showing ${Math.min(limit, found.length)} of ${found.length} students.`;
  more.hidden = limit >= found.length;
}

for (const [choice, names] of [[skillChoice, skills], [standingChoice, standings]]) {
  names.forEach((name, value) => choice.append(html("option", { value }, name)));
}
for (const control of [search, skillChoice, standingChoice]) control.oninput = () => { limit = PAGE; show(); };
more.onclick = () => { limit *= 3; show(); };
search.value = new URLSearchParams(location.search).get("student") ?? "";
show();

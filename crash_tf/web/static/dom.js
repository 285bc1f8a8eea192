// DOM construction. Strings always become text nodes, so names and notes are never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, { style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  Object.assign(element.style, style);
  element.append(...children.filter(Boolean));
  return element;
}

export function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Replaces the options with [value, label] pairs, and keeps the selected value if it is among them. */
export function setOptions(select, options) {
  const selected = select.selectedOptions[0]?.value;
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === selected)));
}

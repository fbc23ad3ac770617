// Gives what a reader would stumble on. It runs as the body of a function, in the page.
const faults = new Set(), width = document.documentElement.clientWidth;
const note = (fault, text) => faults.add(`${fault}: ${text.trim().slice(0, 40)}`);
const channels = colour => colour.match(/[\d.]+/g).map(Number);
const luminance = colour => {
  const linear = value => ((value / 255 + 0.055) / 1.055) ** 2.4;
  const [red, green, blue] = channels(colour).map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
};
const backdrop = element => {
  const colour = getComputedStyle(element).backgroundColor;
  if (channels(colour)[3] !== 0) return colour;
  return element.parentElement ? backdrop(element.parentElement) : "rgb(255, 255, 255)";
};

if (document.documentElement.scrollWidth > width) note("sideways", "the page");
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
for (let node; (node = walker.nextNode()); ) {
  const element = node.parentElement, text = node.data.trim(), range = document.createRange();
  range.selectNodeContents(node);
  const lines = [...range.getClientRects()].filter(line => line.width > 0);
  if (!text || !lines.length) continue;
  const style = getComputedStyle(element), isDrawn = element instanceof SVGElement;
  if (parseFloat(style.fontSize) * (isDrawn ? element.getScreenCTM().a : 1) < 11) note("tiny", text);
  if (lines.length > 3 && text.length / lines.length < 6) note("squeezed", text);
  const isShortened = element.closest(".gist, .axis");
  if (!isShortened && lines.some(line => line.left < 0 || line.right > width)) note("cut", text);
  const shades = [isDrawn ? style.fill : style.color, backdrop(element)].map(luminance);
  if ((Math.max(...shades) + 0.05) / (Math.min(...shades) + 0.05) < 4.5) note("faint", text);
}
for (const drawing of document.querySelectorAll(".chart, .window")) {
  const labels = [...drawing.querySelectorAll("text, .flags a")];
  const boxes = labels.map(label => label.getBoundingClientRect());
  boxes.forEach((a, at) => {
    const overlaps = b => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
      && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
    if (boxes.slice(0, at).some(overlaps)) note("overlapping", labels[at].textContent);
  });
}
return {faults: [...faults], width: innerWidth, isDark: luminance(backdrop(document.body)) < 0.1};

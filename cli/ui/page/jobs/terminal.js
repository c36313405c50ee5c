// Turns a program's output into what a terminal would have left on screen.

// eslint-disable-next-line no-control-regex -- these are the terminal's escape sequences
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))/g;

/** Drops colours, and all but the last state of a progress bar. It can be applied again once more text has come. @param {string} text */
export function plainText(text) {
  const lines = text.replace(ESCAPES, "").split(/\r*\n/);
  // A return at the very end may be the first half of a line's end.
  return lines.map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1)).join("\n");
}

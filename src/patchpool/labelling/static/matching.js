// Finding a class from a few typed letters.

/** @param {string} text */
const words = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .split(/[\s_,-]+/);

/** @type {(letters: string, text: string) => boolean} */
function hasInOrder(letters, text) {
  const left = [...letters];
  for (const letter of text) if (letter === left[0]) left.shift();
  return !left.length;
}

/**
 * List the names that `typed` could mean, the likeliest first.
 * @param {string} typed
 * @param {string[]} names
 * @param {boolean} loosely Also take names that have the letters with others between.
 */
export function matches(typed, names, loosely = true) {
  const wanted = words(typed).join("");
  const ranked = names.map((name) => {
    const parts = words(name);
    const joined = parts.join("");
    const tests = [
      name === typed.trim(),
      joined === wanted,
      joined.startsWith(wanted),
      parts.some((_, at) => parts.slice(at).join("").startsWith(wanted)),
      joined.includes(wanted),
      loosely && hasInOrder(wanted, joined),
    ];
    return { name, rank: wanted || tests[0] ? tests.indexOf(true) : -1 };
  });
  return ranked
    .filter(({ rank }) => rank >= 0)
    .sort((one, other) => one.rank - other.rank || one.name.length - other.name.length)
    .map(({ name }) => name);
}

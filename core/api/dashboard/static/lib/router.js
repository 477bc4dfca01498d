// The page is named after the # of the address, so the server needs to know of none.

/** The parts of the address, such as ["service", "web", "logs"]. */
export function route() {
  try {
    return location.hash.replace(/^#\/?/, "").split("/").map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

/** @param {...string} parts */
export function href(...parts) {
  return "#/" + parts.filter(Boolean).map(encodeURIComponent).join("/");
}

// Gathers changes into one drawing. It uses a timer, as a tab in the background gets no animation frames.

let draw = () => {};
let due = false;

/** @param {() => void} drawing */
export function onRedraw(drawing) {
  draw = drawing;
}

export function redraw() {
  if (due) return;
  due = true;
  setTimeout(() => {
    due = false;
    draw();
  });
}

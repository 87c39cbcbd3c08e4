// A press can put another control under the pointer: a row moves up, a dialog closes, a page opens.
// The second half of a double click must not land on it.

const DOUBLE_MILLISECONDS = 700, DOUBLE_PIXELS = 6;
let first;

addEventListener("click", (event) => {
  const control = event.target.closest("button, a");
  if (!control || !event.detail) return; // the keyboard's clicks have no detail
  const press = { control, label: control.textContent, at: event.timeStamp, x: event.clientX, y: event.clientY };
  const isSecond = first && press.at - first.at < DOUBLE_MILLISECONDS && Math.hypot(press.x - first.x, press.y - first.y) < DOUBLE_PIXELS;
  if (isSecond && (press.control !== first.control || press.label !== first.label)) {
    event.preventDefault();
    event.stopPropagation();
  } else first = press;
}, { capture: true });

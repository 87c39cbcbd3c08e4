// Talking to the server: the key, refusals, and going on after a dropped connection.

const KEY = "lanewright-key";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const heldKey = () => sessionStorage.getItem(KEY);
export const keepKey = (key) => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY));

export async function ask(path, { body, signal, key = heldKey() } = {}) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(body && { "Content-Type": "application/json" }) };
  // A connection that dies in silence would otherwise be waited on for ever.
  const patience = AbortSignal.timeout(body ? 180_000 : 45_000);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal: signal ? AbortSignal.any([signal, patience]) : patience,
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => null);
  throw new Refusal(response.status, refusal?.error?.message ?? `The server answered ${response.status}.`);
}

const pause = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));

let heard;

// Says why the server does not answer, or with no `trouble` that it does. base.css greys a stale page.
function notice(trouble) {
  if (!trouble) heard = new Date();
  const age = heard ? ` Nothing here is newer than ${heard.toLocaleTimeString()}.` : "";
  const [line, text] = [document.getElementById("offline"), trouble ? `${trouble}${age} Trying again…` : ""];
  if (line.textContent !== text) line.textContent = text;
  document.body.classList.toggle("stale", Boolean(trouble));
}

// Asks again and again until the page is left. `path` is a function, since it may depend on the last answer.
export async function follow(path, seconds, signal, take) {
  for (let failures = 0; !signal.aborted; ) {
    let found;
    try {
      found = await ask(path(), { signal });
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return void dispatchEvent(new HashChangeEvent("hashchange"));
      if (error.status === 400) throw error;
      notice(error instanceof Refusal ? error.message : "The connection is lost.");
      await pause(Math.min(3, 0.25 * 2 ** failures++));
      continue;
    }
    failures = 0;
    notice();
    take(found);
    await pause(seconds);
  }
}

// Asks until there is one answer, which is undefined if the page was left first.
export async function answerTo(path, signal) {
  const answered = new AbortController();
  let answer;
  await follow(() => path, 0, AbortSignal.any([signal, answered.signal]), (found) => {
    answer = found;
    answered.abort();
  });
  return answer;
}

// Puts the outcome of a press in `line`, and brings that onto the screen.
export function say(line, text) {
  line.textContent = text;
  line.scrollIntoView({ block: "nearest" });
}

// A handler that does one thing at a time, shows on the button that it is busy, and says in `problem` why it failed.
export function action(problem, work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    const pressed = event.submitter ?? event.currentTarget;
    if (busy || pressed.ariaDisabled === "true") return;
    pressed.ariaBusy = busy = true;
    problem.textContent = "";
    try {
      await work(event);
    } catch (error) {
      say(problem, error instanceof Refusal ? error.message : "The server did not answer. Try again.");
    } finally {
      pressed.ariaBusy = busy = false;
    }
  };
}

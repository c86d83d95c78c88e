// How the page asks the daemon.

// A page whose address has a password in it may not fetch relative to that.
export const address = (path, query = {}) =>
  Object.assign(new URL(path, location.origin + location.pathname), { search: new URLSearchParams(query) });

// Once the daemon has refused the credential, nothing more is asked until the page is loaded again.
let signedOut = false;

// A Failure has words for an operator, and the reply's status if there was a reply.
export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// ask returns the body of a reply, which read takes from it. Unless it is patient, it waits ten seconds.
export async function ask(url, { signal, patient, headers, read = (reply) => reply.json() } = {}) {
  if (signedOut) throw new Failure("You are signed out.", 401);
  signal = AbortSignal.any([signal, !patient && AbortSignal.timeout(10000)].filter(Boolean));
  let reply, body;
  try {
    // With this header, a 401 does not make the browser ask for a password.
    reply = await fetch(url, { signal, cache: "no-store", headers: { "Blockd-Dashboard": "1", ...headers } });
    body = await (reply.ok ? read(reply) : reply.json().catch(() => ({})));
  } catch {
    throw new Failure("The daemon does not answer.");
  }
  if (reply.ok) return body;
  signedOut ||= reply.status === 401;
  if (signedOut) throw new Failure("You are signed out.", 401);
  if (reply.headers.get("Blockd-Error") === "unavailable") throw new Failure("This cannot be shown while etcd or the nodes are out of reach.", reply.status);
  throw new Failure(body.error ? `The daemon says: ${body.error}.` : `The daemon does not answer (status ${reply.status}).`, reply.status);
}

// every runs work, and again after a pause, until it returns false.
export async function every(pause, work) {
  const again = await work().catch((error) => error instanceof Failure || reportError(error));
  if (again !== false) setTimeout(every, pause, pause, work);
}

// ifVisible makes work rest while the page is hidden.
export const ifVisible = (work) => async () => document.hidden || work();

// latest returns a function that runs work, and gives up the run before it.
export function latest(work) {
  let running;
  return (...args) => {
    running?.abort();
    running = new AbortController();
    return work(running.signal, ...args);
  };
}

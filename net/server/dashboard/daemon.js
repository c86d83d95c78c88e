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

// ask returns the body of a reply, which read takes from it.
export async function ask(url, { signal = AbortSignal.timeout(10000), headers, read = (reply) => reply.json() } = {}) {
  if (signedOut) throw new Failure("You are signed out.", 401);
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
  throw new Failure(body.error ? `The daemon says: ${body.error}.` : `The daemon does not answer (status ${reply.status}).`, reply.status);
}

// every runs work, and again after a pause, until it returns false. It rests while the page is hidden.
export async function every(pause, work) {
  const again = document.hidden || await work().catch((error) => error instanceof Failure || reportError(error));
  if (again !== false) setTimeout(every, pause, pause, work);
}

// Reads the API. It only reads: nothing here starts a probe.

export const clock = () => Date.now() / 1000;

// One route, with its last answer, when that came, and why the last call failed if it did.
export class Source {
  answer = null;
  answeredAt = 0;
  askedAt = -Infinity;
  error = "";
  waiting = false;

  constructor(path, timeout) {
    // Relative, to work behind a proxy's prefix; and fetch refuses a base that holds a password.
    this.url = new URL(path, location.origin + location.pathname);
    this.timeout = timeout;
  }

  async renew() {
    if (this.waiting) return;
    Object.assign(this, { waiting: true, askedAt: clock() });
    try {
      const response = await fetch(this.url, { signal: AbortSignal.timeout(this.timeout * 1000) });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      Object.assign(this, { answer: await response.json(), answeredAt: clock(), error: "" });
    } catch (error) {
      this.error = error.message;
    }
    this.waiting = false;
  }
}

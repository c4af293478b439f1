// <lychgate-chat target="assistant" token="…">: a chat whose answers each open their trace.
// Text is only ever put in text nodes, and no inline style is used, so a strict policy allows it.
(() => {
  const base = new URL(".", document.currentScript.src);
  const TURNS_MAX = 20;
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host { display: flex; flex-direction: column; box-sizing: border-box; height: 28rem; max-width: 30rem;
      color-scheme: light dark; background: Canvas; color: CanvasText; font: 1rem/1.45 system-ui, sans-serif;
      --line: color-mix(in srgb, CanvasText 22%, Canvas); --accent: var(--lychgate-accent, #1f5f4a);
      border: 1px solid var(--line); border-radius: .75rem; overflow: hidden; }
    [role=log] { flex: 1; display: flex; flex-direction: column; gap: .6rem; padding: .75rem; overflow-y: auto; }
    .turn { max-width: 85%; padding: .5rem .75rem; border-radius: .75rem; overflow-wrap: anywhere; }
    .user { align-self: end; background: var(--accent); color: white; }
    .assistant { align-self: start; background: color-mix(in srgb, CanvasText 7%, Canvas); }
    .error { align-self: center; border: 1px solid var(--line); }
    p { margin: 0; white-space: pre-wrap; }
    details { margin-top: .35rem; font-size: .85rem; }
    summary { cursor: pointer; }
    dl { margin: .25rem 0 0; }
    dt { margin-top: .35rem; font-weight: 600; }
    dd { margin: 0 0 .15rem; }
    form { display: flex; gap: .5rem; padding: .6rem; border-top: 1px solid var(--line); }
    input, button { font: inherit; padding: .45rem .7rem; border: 1px solid var(--line); border-radius: .5rem; }
    input { flex: 1; min-width: 0; }
    button { background: var(--accent); color: white; cursor: pointer; }
    button:disabled { opacity: .6; cursor: progress; }`);

  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };

  const drawer = ({ decision, rejected, trace }) => {
    const rows = {
      Topic: [trace.route ?? "none was sure"],
      Disposition: [trace.disposition],
      Evidence: [trace.tier],
      "Never claimed": trace.boundaries,
      Sources: trace.support,
      Passages: trace.retrieved.map(({ source, text }) => `${source}: ${text}`),
      "Draft replaced": rejected && (rejected.rules.length ? rejected.rules : [rejected.reason]),
      Decision: [decision],
    };
    const terms = Object.entries(rows).flatMap(([name, values]) => {
      const given = (values ?? []).filter((value) => value != null);
      return given.length ? [make("dt", {}, name), ...given.map((value) => make("dd", {}, `${value}`))] : [];
    });
    return make("details", {}, make("summary", {}, "Trace"), make("dl", {}, ...terms));
  };

  class Chat extends HTMLElement {
    #messages = [];
    #log = make("div", { role: "log", ariaLabel: "Conversation", tabIndex: 0 });
    #input = make("input", { ariaLabel: "Your question", placeholder: "Ask a question", autocomplete: "off" });
    #send = make("button", {}, "Send");

    constructor() {
      super();
      const form = make("form", { onsubmit: (event) => this.#ask(event) }, this.#input, this.#send);
      const root = this.attachShadow({ mode: "open" });
      root.adoptedStyleSheets = [sheet];
      root.append(this.#log, form);
    }

    #show(kind, text, ...more) {
      this.#log.append(make("div", { className: `turn ${kind}` }, make("p", { dir: "auto" }, text), ...more));
      this.#log.scrollTop = this.#log.scrollHeight;
    }

    async #ask(event) {
      event.preventDefault();
      const question = { role: "user", content: this.#input.value.trim() };
      if (!question.content) return;
      this.#show("user", question.content);
      this.#input.value = "";
      this.#send.disabled = true;
      try {
        const path = `${encodeURIComponent(this.getAttribute("target"))}/v1/chat/completions`;
        const response = await fetch(new URL(path, base), {
          method: "POST",
          headers: { authorization: `Bearer ${this.getAttribute("token")}`, "content-type": "application/json" },
          body: JSON.stringify({ messages: [...this.#messages.slice(-2 * TURNS_MAX), question] }),
        });
        const reply = await response.json();
        if (!response.ok) throw new Error(reply.error.message);
        const { content } = reply.choices[0].message;
        this.#messages.push(question, { role: "assistant", content });
        this.#show("assistant", content, drawer(reply.lychgate));
      } catch (error) {
        console.error(error);
        this.#show("error", "The assistant cannot answer right now.");
        this.#input.value ||= question.content;
      } finally {
        this.#send.disabled = false;
      }
    }
  }

  if (!customElements.get("lychgate-chat")) customElements.define("lychgate-chat", Chat);
})();

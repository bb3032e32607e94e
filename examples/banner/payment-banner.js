// <payment-banner api="https://billing.example.com" token-url="/retoma-token"></payment-banner>
//
// Tells the signed-in customer that a payment failed, and goes away once it is paid. It has no dependencies.

const STANDING = `subscription {
  subscriber {
    locale
    failedInvoices { id total { amount currency } subscription { status } recovery { reason isProcessing } }
  }
}`;
const LINK = `mutation ($id: ID!) { subscriberLinkCreate(id: $id) { url } }`;

const WORDS = {
  en: {
    failed: (total) => `Your payment of ${total} did not go through.`,
    failedMany: (count, total) => `${count} payments, ${total} in all, did not go through.`,
    UNPAID: "Your subscription is suspended.",
    EXPIRED: "Your subscription has ended, and paying does not restart it.",
    action: "Update payment",
    processing: "Your payment is being processed.",
    trouble: "The payment page could not be opened. Please try again.",
  },
  pt: {
    failed: (total) => `Não conseguimos receber seu pagamento de ${total}.`,
    failedMany: (count, total) => `Não conseguimos receber ${count} pagamentos, no total de ${total}.`,
    UNPAID: "Sua assinatura está suspensa.",
    EXPIRED: "Sua assinatura terminou, e o pagamento não a reinicia.",
    action: "Atualizar pagamento",
    processing: "Seu pagamento está sendo processado.",
    trouble: "Não foi possível abrir a página de pagamento. Tente de novo.",
  },
  es: {
    failed: (total) => `No pudimos cobrar tu pago de ${total}.`,
    failedMany: (count, total) => `No pudimos cobrar ${count} pagos, por un total de ${total}.`,
    UNPAID: "Tu suscripción está suspendida.",
    EXPIRED: "Tu suscripción terminó, y el pago no la reinicia.",
    action: "Actualizar pago",
    processing: "Tu pago se está procesando.",
    trouble: "No fue posible abrir la página de pago. Inténtalo de nuevo.",
  },
};

const MARKUP = `
  <style>
    section { display: flex; flex-wrap: wrap; gap: 12px 24px; align-items: center; padding: 16px;
              color: #451a03; background: #fef3c7; border-bottom: 1px solid #f59e0b; }
    p { flex: 1 1 260px; margin: 0; line-height: 1.45; }
    strong { display: block; }
    button { min-height: 44px; padding: 0 20px; border: 0; border-radius: 8px; font: inherit; font-weight: 600;
             color: #fff; background: #92400e; cursor: pointer; }
    [hidden] { display: none; }
  </style>
  <section role="alert" hidden><p><strong></strong><span></span></p><button type="button"></button></section>`;

// One sum for each currency.
function formatTotals(invoices, locale) {
  const sums = new Map();
  for (const { total } of invoices) sums.set(total.currency, (sums.get(total.currency) ?? 0) + Number(total.amount));
  const formatSum = ([currency, sum]) => new Intl.NumberFormat(locale, { style: "currency", currency }).format(sum);
  return [...sums].map(formatSum).join(" + ");
}

class PaymentBanner extends HTMLElement {
  #root = this.attachShadow({ mode: "open" });
  #socket;
  #timer;
  #failures = 0;

  connectedCallback() {
    this.#root.innerHTML = MARKUP;
    this.#listen();
  }

  disconnectedCallback() {
    clearTimeout(this.#timer);
    this.#socket?.close();
  }

  // Your backend knows who is signed in, and mints a token for that customer.
  async #authorization() {
    const response = await fetch(this.getAttribute("token-url"), { method: "POST" });
    if (!response.ok) throw new Error(`No subscriber token: HTTP ${response.status}`);
    return `Bearer ${(await response.json()).token}`;
  }

  async #listen() {
    let authorization;
    try {
      authorization = await this.#authorization();
    } catch {
      return this.#listenLater();
    }
    if (!this.isConnected) return;
    const url = `${this.getAttribute("api").replace(/^http/, "ws")}/graphql`;
    const socket = (this.#socket = new WebSocket(url, "graphql-transport-ws"));
    const send = (message) => socket.send(JSON.stringify(message));
    socket.onopen = () => send({ type: "connection_init", payload: { authorization } });
    socket.onclose = () => this.#listenLater();
    socket.onmessage = ({ data }) => {
      const { type, payload } = JSON.parse(data);
      if (type === "connection_ack") send({ type: "subscribe", id: "1", payload: { query: STANDING } });
      else if (type === "ping") send({ type: "pong" });
      else if (type === "next" && payload.data) this.#show(payload.data.subscriber);
      else socket.close(); // the token has expired, so start again with a new one
    };
  }

  #listenLater() {
    const seconds = Math.min(2 ** this.#failures++, 60) * (0.5 + Math.random());
    if (this.isConnected) this.#timer = setTimeout(() => this.#listen(), seconds * 1000);
  }

  #show({ locale, failedInvoices }) {
    const invoice = failedInvoices.find(({ recovery }) => !recovery.isProcessing) ?? failedInvoices[0];
    const [section, title, detail, button] = this.#root.querySelectorAll("section, strong, span, button");
    this.#failures = 0;
    section.hidden = !invoice;
    if (!invoice) return;
    const { subscription, recovery } = invoice;
    const words = WORDS[locale.slice(0, 2)] ?? WORDS.en;
    const total = formatTotals(failedInvoices, locale);
    section.lang = locale;
    title.textContent = failedInvoices.length > 1 ? words.failedMany(failedInvoices.length, total) : words.failed(total);
    const reason = recovery.isProcessing ? words.processing : recovery.reason;
    detail.textContent = [reason, words[subscription.status]].filter(Boolean).join(" ");
    button.textContent = words.action;
    button.hidden = recovery.isProcessing;
    button.onclick = () => this.#openPaymentPage(invoice.id).catch(() => (detail.textContent = words.trouble));
  }

  async #openPaymentPage(id) {
    const response = await fetch(`${this.getAttribute("api")}/graphql`, {
      method: "POST",
      headers: { authorization: await this.#authorization(), "content-type": "application/json" },
      body: JSON.stringify({ query: LINK, variables: { id } }),
    });
    const { url } = (await response.json()).data.subscriberLinkCreate;
    if (!url) throw new Error("The invoice can no longer be paid.");
    location.assign(url);
  }
}

customElements.define("payment-banner", PaymentBanner);

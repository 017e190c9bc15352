// The server's clock, which the API's times are on. The browser's may differ.

// A Date header counts whole seconds, and may be a second old.
const LEAST_DIFFERENCE_MS = 3000;
let serverLeadMs = 0;

/** Takes the Date header of a reply that has just come. */
export function setServerTime(header) {
  const lead = Date.parse(header) - Date.now();
  if (!Number.isNaN(lead)) serverLeadMs = Math.abs(lead) < LEAST_DIFFERENCE_MS ? 0 : lead;
}

/** In milliseconds. */
export const ageOf = (serverTime) => Date.now() + serverLeadMs - new Date(serverTime);

// Keeps a job's history up to date: one request for past events, then the event stream.

import { encodePath, getJson, sendRequest, sleep } from "./api.js";
import { EMPTY_HISTORY, applyEvents } from "./history.js";
import { POLL_INTERVAL_MS } from "./resource.js";
import { useEffect, useRef, useState } from "./ui.js";

/** "failed" is not terminal, because any client may retry a failed job. */
const isTerminal = (state) => state === "succeeded" || state === "cancelled";

/** Returns whether a job in `state` has succeeded, failed or been cancelled. */
export const hasEnded = (state) => isTerminal(state) || state === "failed";

/** Returns a job's live history, or null while it loads. Without `stream`, it polls for events. */
export function useJobHistory(jobId, { stream }) {
  const [history, setHistory] = useState(null);
  const cursor = useRef({ history: EMPTY_HISTORY, lastEventId: 0 });
  // A browser allows six connections per host across all tabs, so hidden tabs disconnect.
  const isVisible = usePageVisibility();

  useEffect(() => {
    if (!isVisible) return;
    const controller = new AbortController();
    watchJob(jobId, stream, cursor.current, setHistory, controller.signal);
    return () => controller.abort();
  }, [jobId, isVisible]);

  return history;
}

async function watchJob(jobId, stream, cursor, onUpdate, signal) {
  function advanceCursor(events, lastEventId) {
    signal.throwIfAborted();
    cursor.history = applyEvents(cursor.history, events);
    cursor.lastEventId = lastEventId;
    onUpdate(cursor.history);
  }
  while (!signal.aborted && !isTerminal(cursor.history.state)) {
    try {
      const backlogPath = encodePath`jobs/${jobId}/history?after=${cursor.lastEventId}`;
      const backlog = await getJson(backlogPath, signal);
      advanceCursor(backlog.events, backlog.last_event_id);
      if (stream && !hasEnded(cursor.history.state)) {
        for await (const batch of streamMessageBatches(jobId, cursor.lastEventId, signal)) {
          const events = batch.map((message) => JSON.parse(message.data));
          advanceCursor(events, batch.at(-1).id);
        }
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500) return;
    }
    await sleep(POLL_INTERVAL_MS);
  }
}

/** Yields server-sent messages. `EventSource` cannot set Last-Event-ID on its first request. */
async function* streamMessageBatches(jobId, lastEventId, signal) {
  const headers = { "Last-Event-ID": lastEventId };
  const response = await sendRequest("GET", encodePath`jobs/${jobId}/events`, { headers, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  try {
    while (true) {
      const chunk = await reader.read();
      if (chunk.done) return;
      const blocks = (buffer + chunk.value).split("\n\n");
      buffer = blocks.pop();
      const messages = blocks.map(parseMessage).filter((message) => message.data);
      if (messages.length) yield messages;
    }
  } finally {
    await reader.cancel();
  }
}

function parseMessage(block) {
  return Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
}

function usePageVisibility() {
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useEffect(() => {
    const updateVisibility = () => setIsVisible(!document.hidden);
    document.addEventListener("visibilitychange", updateVisibility);
    return () => document.removeEventListener("visibilitychange", updateVisibility);
  }, []);
  return isVisible;
}

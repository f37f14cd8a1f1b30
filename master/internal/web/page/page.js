// Swaps in the figures of a fresh copy of the page, unless the reader is selecting text.
async function refresh() {
  if (!document.hidden) {
    let fresh = null;
    try {
      const reply = await fetch(location.origin + location.pathname, {signal: AbortSignal.timeout(5000)});
      fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
    } catch {}
    document.getElementById("stale").hidden = fresh !== null;
    const live = document.getElementById("live"), selection = getSelection();
    if (fresh && (selection.isCollapsed || !live.contains(selection.anchorNode))) {
      live.replaceWith(fresh);
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);

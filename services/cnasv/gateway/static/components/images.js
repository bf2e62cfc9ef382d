// Dataset images and masks.

import { html } from "../lib/ui.js";

const MAX_PIXELATED_WIDTH = 64;

/** Renders an image. A very small one is upscaled without smoothing. */
export function Thumbnail(attributes) {
  const handleLoad = ({ currentTarget: image }) =>
    image.classList.toggle("pixelated", image.naturalWidth <= MAX_PIXELATED_WIDTH);
  return html`
    <img ...${attributes} onLoad=${handleLoad} />
  `;
}

/** Renders `mask` over `image`, or alone if there is no image. */
export function MaskOverlay({ image, mask, alt, opacity = 0.6 }) {
  return html`
    <div class="overlay">
      ${
        image &&
        html`
          <${Thumbnail} src=${image} alt=${alt} />
        `
      }
      <${Thumbnail} src=${mask} alt="Mask" style=${{ opacity: image ? opacity : 1 }} />
    </div>
  `;
}

// Media events do not bubble, so they are handled in the capture phase.
const addMediaListener = (name, listener) => element.addEventListener(name, (event) => listener(event.target), true);

addMediaListener("error", (player) => player.classList.add("twm-unplayable"));
// A browser may support the container and the audio codec, but not the video codec.
addMediaListener("loadedmetadata", (player) => player.classList.toggle("twm-unplayable", !player.videoWidth));
addMediaListener("timeupdate", (player) => {
  const timeline = document.querySelector(".twm-timeline input");
  if (timeline) timeline.value = player.currentTime;
});

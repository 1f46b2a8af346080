function seekPlayer(seconds) {
  const player = document.querySelector("#player video");
  // Add a millisecond, since rounding could otherwise display the previous frame.
  if (player) player.currentTime = Number(seconds) + 0.001;
}

element.addEventListener("click", (event) => {
  const target = event.target.closest("[data-seconds]");
  if (!target) return;
  seekPlayer(target.dataset.seconds);
  document.querySelector("#player").scrollIntoView({ behavior: "smooth", block: "nearest" });
});

element.addEventListener("input", (event) => seekPlayer(event.target.value));

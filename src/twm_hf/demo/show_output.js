() => {
  const [upload, output] = ["#upload", "#output"].map((id) => document.querySelector(id));
  // On a phone the output is below the video. It gets the viewport's height, so that it can scroll to the top.
  const isBelow = output.getBoundingClientRect().top >= upload.getBoundingClientRect().bottom;
  output.style.minHeight = isBelow ? "100vh" : "";
  if (isBelow) output.scrollIntoView();
}

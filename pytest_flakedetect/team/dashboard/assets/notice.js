// A link to a test may not name its repository. The server can look the test up.

const wanted = new URLSearchParams(location.hash.slice(1)).get("test");
const query = new URLSearchParams(location.search);
if (wanted && byId("notice").dataset.asks && !query.has("test")) {
  query.set("test", wanted);
  location.replace(`?${query}${location.hash}`);
}
for (const link of document.querySelectorAll(".choices a")) link.hash = location.hash;

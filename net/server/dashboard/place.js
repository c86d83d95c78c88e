// A place is a prefix, the last id of each page before this one, and perhaps an open block. It
// is kept in the page's address, so reloading, bookmarks and the browser's way back all work.

export function here() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { prefix: query.get("prefix") ?? "", pages: query.getAll("after"), id: query.get("id") };
}

export const placeOf = ({ prefix, pages = [], id }) =>
  `#${new URLSearchParams([["prefix", prefix], ...pages.map((after) => ["after", after]), ...(id ? [["id", id]] : [])])}`;

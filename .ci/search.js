// To the search, a leading dash means "without this word". So a flag is looked up without its dashes.
document.querySelector(".md-search__input").addEventListener("input", ({ target }) => {
  const flag = /(^|\s)--(?=\w)/g;
  if (flag.test(target.value)) target.value = target.value.replace(flag, "$1");
});

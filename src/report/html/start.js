// Shows the view that the address names, and follows the address from then on.

const sectionLinks = [...document.querySelectorAll("nav a")].map((link) => ({link, id: link.hash.slice(1)}));

function scrollToSection() {
  if (sectionLinks.some(({id}) => id === view.section)) section(view.section).scrollIntoView();
}

// A plain link to a section would replace the view in the address.
for (const {link, id} of sectionLinks) {
  link.onclick = (event) => {
    event.preventDefault();
    changeView({section: id});
    scrollToSection();
    section(id).querySelector("h2").focus({preventScroll: true});
  };
}

addEventListener("popstate", () => showView(choicesInAddress()));
showView(choicesInAddress());
// After a reload or Back, the browser knows better where the reader was.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") scrollToSection();

// A table's box ticks and unticks its fields, and shows a dash while only some are chosen.

const form = document.getElementById("tables");
const boxesOf = (choice) => choice.querySelectorAll('[type="checkbox"]');

function settle(choice, changed) {
  const [table, ...fields] = boxesOf(choice);
  if (changed === table) for (const field of fields) field.checked = table.checked;
  else table.checked = false;
  table.indeterminate = !table.checked && fields.some((field) => field.checked);
}

form.addEventListener("change", ({ target }) => {
  const choice = target.closest(".choice");
  if (choice && target.type === "checkbox") settle(choice, target);
});

// Back restores the boxes only just before this event.
addEventListener("pageshow", () => {
  for (const choice of form.querySelectorAll(".choice")) {
    const [table] = boxesOf(choice);
    settle(choice, table.checked ? table : null);
  }
});

// A whole table is sent with no fields, since a sample may not have seen them all.
form.addEventListener("formdata", ({ formData }) => {
  const implied = form.querySelectorAll(".choice:has(> label :checked) .ticks input");
  const unsent = new Set(["", ...[...implied].map((field) => field.value)]);
  const sent = formData.getAll("tick").filter((value) => !unsent.has(value));
  formData.delete("tick");
  for (const value of sent) formData.append("tick", value);
});

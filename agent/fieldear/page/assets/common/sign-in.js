// Imports nothing: the other modules are served only after signing in.

const form = document.querySelector("form");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await fetch("api/session", {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ password: form.elements.password.value }),
    });
    if (!response.ok) throw new Error((await response.json()).error);
    location.reload();
  } catch (error) {
    form.querySelector("[role=alert]").textContent = error.message;
  }
});

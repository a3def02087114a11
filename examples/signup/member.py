"""The member service welcomes each new user. Run: python -m supervisor examples/signup/member.py"""

from users import registered_after, user_registered

from actors import App, DeadLetter, Reject

app = App("member")


@app.on(user_registered, once_per="user_id")
def welcome(user_id: int, email: str) -> None:
    if "@" not in email:
        raise Reject(f"{email!r} is not an address")
    print(f"Welcome, {email}")


# If the event was never published, or the broker is down, the table still says who needs a welcome.
app.spare_line(welcome, start=0, every="1s", lag="5s", name="unwelcomed_users")(registered_after)


@app.on_dead
def alert(letter: DeadLetter) -> None:
    print(f"Someone should look at {letter.job}: {letter.error}")

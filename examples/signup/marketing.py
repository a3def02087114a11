"""The marketing service hears the same event. Run: python -m supervisor examples/signup/marketing.py"""

from users import registered_after, user_registered

from actors import App

app = App("marketing")


@app.on(user_registered, once_per="user_id", concurrency=4)
def send_coupon(user_id: int) -> None:
    print(f"A coupon for user {user_id}")


app.spare_line(send_coupon, start=0, every="1s", lag="5s", name="users_without_coupon")(registered_after)
